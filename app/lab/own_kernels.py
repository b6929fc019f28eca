"""A capture's work on the instrumented kernels: the commands, and measurements from this GPU or shipped ones."""

import hashlib
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from moetrace.analyses.comparison.rows import SCHEMA as ROWS
from moetrace.analyses.views.workload import Workload, workload
from moetrace.api.comparison import Comparison, compare
from moetrace.instrumented import gpu
from moetrace.instrumented.matmul.checks import TYPES
from moetrace.instrumented.stack.presets import PRESETS
from moetrace.lab.answers import Shown, note
from moetrace.lab.session import nothing_compared
from moetrace.lab.workspace import EXAMPLES
from moetrace.loading import load
from moetrace.loading.capture import Capture
from moetrace.pages.rendering import fragment
from moetrace.parsers.tables import SCHEMAS
from moetrace.render import needs
from moetrace.rules.cuda.ladder import PATHS, VARIANTS
from moetrace.rules.errors import MoetraceError
from moetrace.rules.ggml_types import is_quantized
from moetrace.safe_text import printable

RESULTS = EXAMPLES / "results"

_SWEEPS = ("variants", "cells")  # the first forces each kernel; the second adds types and widths
_ABLATIONS = ("mmq", "mmq-split", "mmf")
_PRESET = "qwen3-30b-a3b"
_WIDTHS = (1, 2, 4, 8, 16)
_MOST_TYPES = 3


@dataclass(frozen=True, repr=False, eq=False)
class KernelResults:
    """`times` are rows of `benchmarks`. `kernels` are rows of a comparison with the rules' choice."""

    origin: str
    times: pl.DataFrame
    kernels: pl.DataFrame

    def __repr__(self) -> str:
        return printable(self.origin)

    def _repr_html_(self) -> str:
        return fragment("note", self.origin)


def reproduction(capture: Capture) -> Shown:
    """The commands that run and time the capture's types, sizes, widths and settings on our kernels."""
    work = workload(capture, TYPES)
    if work is None:
        return note(needs.EXECUTIONS)
    settings = [f"{name}={value}" for name, value in work.environment.items()]
    record = ["env"] * bool(settings) + [*settings, "moetrace", "record", "--out", "reproduced", "--", "moetrace"]
    steps = [
        ("Run and record the same work, for moetrace explain or moetrace lab:", shlex.join(record + _run(work))),
        ("Time each kernel that could take it:", shlex.join(["moetrace", *_bench(work), "--out", "kernels.jsonl"])),
    ]
    notes = [f"Our kernels lack {name}, so {other} stands in." for name, other in work.stand_ins.items()]
    if unknown := [size for size in ("n_experts", "top_k", "n_embd", "n_ff") if size not in work.sizes]:
        notes.append(f"The capture does not show {', '.join(unknown)}: those of {_PRESET} are taken.")
    if not work.dispatches_alike:
        notes.append("This capture is upstream's. Our kernels choose their paths as the fork does.")
    text = "\n".join(map(printable, [*(line for step in steps for line in step), *notes]))
    return Shown(text, fragment("commands", steps, notes))


def kernel_results(capture: Capture, *, measure: bool = True) -> KernelResults:
    """Times the capture's shape on this GPU, once, into a file in the current folder.

    Without a GPU, or with `measure=False`, it gives the shipped results for the capture's types.
    """
    work = workload(capture, TYPES)
    cause = "as asked" if not measure else gpu.unavailable() and "since no GPU can be used here"
    if work and not cause:
        files = [_measured(_bench(work))]
        origin = f"Measured on this GPU into {files[0].name}. Delete that file to measure again."
    else:
        files = [path for name in _SWEEPS if (path := RESULTS / f"{name}.jsonl.xz").is_file()]
        origin = f"These are shipped results, {cause or 'since the capture shows no expert matmul'}. "
        origin += "They are of our shape and our GPU, so they show tendencies and not your times."
    if not files:
        return KernelResults(needs.BENCH, SCHEMAS["benchmarks"].to_frame(), ROWS.to_frame())
    results = [load(path) for path in files]
    forced, alike = pl.col("arm").is_in([*PATHS, *VARIANTS]), pl.col("type").is_in(work.types if work else [])
    first_shape = pl.all_horizontal(pl.col(size) == pl.first(size) for size in ("k", "rows", "n_experts"))
    times = pl.concat(result.benchmarks for result in results).filter(first_shape, forced | (pl.col("arm") == "base"))
    times = times.filter(alike | ~alike.any())
    compared = compare(results[0]).rows if results[0].benchmarks["arm"].n_unique() > 1 else ROWS.to_frame()
    return KernelResults(origin, times, compared.filter(forced, pl.col("name").is_in(times["test"].implode())))


def ablation(name: str) -> Comparison:
    """A shipped result of `moetrace bench --ablate`: "mmq", "mmq-split" (the same in shards) or "mmf"."""
    if name not in _ABLATIONS:
        raise MoetraceError(f"there is no ablation named {name!r}; there are {', '.join(_ABLATIONS)}")
    path = RESULTS / f"ablation-{name}.jsonl.xz"
    return compare(path) if path.is_file() else nothing_compared(needs.BENCH)


def _joined(items: list[int] | list[str]) -> str:
    return ",".join(map(str, items))


def _run(work: Workload) -> list[str]:
    sizes = [word for size, value in work.sizes.items() for word in ("--" + size.replace("_", "-"), str(value))]
    layers = [up if up == down else f"{up}/{down}" for up, down in work.layers]
    return ["run", "--layers", str(len(layers)), *sizes, "--types", _joined(layers), "--widths", _joined(work.widths)]


def _bench(work: Workload) -> list[str]:
    sizes = PRESETS[_PRESET] | work.sizes
    shape = "x".join(str(sizes[size]) for size in ("n_embd", "n_ff", "n_experts", "top_k"))
    types = list(dict.fromkeys(up for up, _ in work.layers))[:_MOST_TYPES]
    arms = ["--arms", "moe,tokenwise,mmq"] if any(map(is_quantized, types)) else []
    widths = sorted({*_WIDTHS, *work.widths})
    return ["bench", "--shapes", shape, "--types", _joined(types), "--widths", _joined(widths), *arms]


def _measured(arguments: list[str]) -> Path:
    """In a process of its own, so that the notebook holds no GPU memory afterwards."""
    path = Path(f"kernels-{hashlib.sha256(shlex.join(arguments).encode()).hexdigest()[:8]}.jsonl")
    if not path.exists():
        draft = path.with_suffix(".unfinished")
        draft.unlink(missing_ok=True)
        command = [sys.executable, "-m", "moetrace", *arguments, "--out", str(draft)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise MoetraceError(f"{done.stderr.strip()[-400:]}\nPass measure=False for the shipped results.")
        draft.replace(path)
    return path
