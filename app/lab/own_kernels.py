"""A capture's work on the instrumented kernels: the commands, and measurements from this GPU or shipped ones."""

import hashlib
import os
import shlex
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from moetrace.analyses.comparison.rows import SCHEMA as ROWS
from moetrace.analyses.views.workload import Workload, workload
from moetrace.analyses.wording import listed
from moetrace.api.comparison import Comparison, compare
from moetrace.instrumented import gpu
from moetrace.instrumented.bench.cells import make_cell
from moetrace.instrumented.matmul.checks import TYPES
from moetrace.instrumented.stack.presets import PRESETS
from moetrace.lab.answers import Shown, why_empty
from moetrace.lab.session import nothing_compared
from moetrace.lab.workspace import EXAMPLES
from moetrace.loading import load
from moetrace.loading.capture import Capture
from moetrace.pages.rendering import fragment
from moetrace.parsers.tables import SCHEMAS
from moetrace.render import needs
from moetrace.rules.cuda.ladder import PATHS, VARIANTS
from moetrace.rules.environment import affects_dispatch
from moetrace.rules.errors import MoetraceError
from moetrace.rules.ggml_types import is_quantized
from moetrace.safe_text import printable

RESULTS = EXAMPLES / "results"

_SWEEPS = ("variants", "cells")  # the first forces each kernel; the second adds types and widths
_ABLATIONS = ("mmq", "mmq-split", "mmf")
_PRESET = "qwen3-30b-a3b"
_SIZES = ("n_embd", "n_ff", "n_experts", "top_k")
_WIDTHS = (1, 2, 4, 8, 16)
_RANKING = (
    "llama.cpp's kernels can rank the other way round: our grouped kernel beats our moe kernel at width 2, "
    "where the lucebox fork's loses. Measure llama.cpp itself before you change a setting."
)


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
        return why_empty(capture, "executions")
    start = ["env"] * bool(work.environment) + [f"{name}={value}" for name, value in work.environment.items()]
    record = ["record", "--out", "reproduced", "--", "moetrace", *_run(work)]
    commands = [("Run and record the same work, for `moetrace explain` or `moetrace lab`:", record)]
    for number, bench in enumerate(_benches(work)):
        purpose = "And the types that fit only the other shape:" if number else "Time each kernel that could take it:"
        commands.append((purpose, [*bench, "--out", "kernels-down.jsonl" if number else "kernels.jsonl"]))
    steps = [(purpose, shlex.join([*start, "moetrace", *words])) for purpose, words in commands]
    notes = [f"Our kernels lack {name}, so {other} stands in." for name, other in work.stand_ins.items()]
    if unknown := [size for size in _SIZES if size not in work.sizes]:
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
        files = [_measured(bench, work.environment) for bench in _benches(work)]
        origin = f"Measured on this GPU into {listed(path.name for path in files)}. Delete that to measure again."
    else:
        files = [path for name in _SWEEPS if (path := RESULTS / f"{name}.jsonl.xz").is_file()]
        origin = f"These are shipped results, {cause or 'since the capture shows no expert matmul'}. They are of our "
        origin += "shape, settings and GPU, so they show tendencies and not your times."
    if not files:
        return KernelResults(needs.BENCH, SCHEMAS["benchmarks"].to_frame(), ROWS.to_frame())
    results = [load(path) for path in files]
    forced, alike = pl.col("arm").is_in([*PATHS, *VARIANTS]), pl.col("type").is_in(work.types if work else [])
    times = pl.concat(result.benchmarks for result in results).filter(forced | (pl.col("arm") == "base"))
    if cause or not work:
        results = results[:1]
        times = times.filter(pl.all_horizontal(pl.col(size) == pl.first(size) for size in ("k", "rows", "n_experts")))
        times = times.filter(alike | ~alike.any())
    compared = [compare(result).rows for result in results if result.benchmarks["arm"].n_unique() > 1]
    kernels = pl.concat(compared or [ROWS.to_frame()]).filter(forced, pl.col("name").is_in(times["test"].implode()))
    return KernelResults(f"{origin} {_RANKING}", times, kernels)


def ablation(name: str) -> Comparison:
    """A shipped result of `moetrace bench --ablate`: "mmq", "mmq-split" (the same in shards) or "mmf"."""
    if name not in _ABLATIONS:
        raise MoetraceError(f"there is no ablation named {name!r}; there are {', '.join(_ABLATIONS)}")
    path = RESULTS / f"ablation-{name}.jsonl.xz"
    return compare(path) if path.is_file() else nothing_compared(needs.BENCH)


def _joined(items: Iterable[object]) -> str:
    return ",".join(map(str, items))


def _run(work: Workload) -> list[str]:
    sizes = [word for size, value in work.sizes.items() for word in ("--" + size.replace("_", "-"), str(value))]
    layers = [up if up == down else f"{up}/{down}" for up, down in work.layers]
    return ["run", "--layers", str(len(layers)), *sizes, "--types", _joined(layers), "--widths", _joined(work.widths)]


def _benches(work: Workload) -> list[list[str]]:
    """`bench` times each type at each shape, so a type whose blocks fit only one shape needs a second command."""
    n_embd, n_ff, n_experts, top_k = ((PRESETS[_PRESET] | work.sizes)[size] for size in _SIZES)
    shapes: dict[tuple[str, ...], list[str]] = {}
    for shape in (f"{n_embd}x{n_ff}x{n_experts}x{top_k}", f"{n_ff}x{n_embd}x{n_experts}x{top_k}-down"):
        if types := tuple(name for name in work.types if _fits(shape, name)):
            shapes.setdefault(types, []).append(shape)
    widths = ["--widths", _joined(sorted({*_WIDTHS, *work.widths}))]
    arms = ["--arms", "grouped,moe,tokenwise,mmq"]
    return [
        ["bench", "--shapes", _joined(alike), "--types", _joined(types), *widths, *arms * any(map(is_quantized, types))]
        for types, alike in shapes.items()
    ]


def _fits(shape: str, type_name: str) -> bool:
    try:
        make_cell(shape, type_name, width=1)
    except MoetraceError:
        return False
    return True


def _measured(arguments: list[str], settings: dict[str, str]) -> Path:
    """With the capture's settings, in a process of its own, so that the notebook holds no GPU memory afterwards."""
    path = Path(f"kernels-{hashlib.sha256(repr((arguments, settings)).encode()).hexdigest()[:8]}.jsonl")
    if not path.exists():
        draft = path.with_suffix(".unfinished")
        draft.unlink(missing_ok=True)
        command = [sys.executable, "-m", "moetrace", *arguments, "--out", str(draft)]
        env = {name: value for name, value in os.environ.items() if not affects_dispatch(name)} | settings
        done = subprocess.run(
            command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        if done.returncode:
            raise MoetraceError(f"{done.stderr.strip()[-400:]}\nPass measure=False for the shipped results.")
        draft.replace(path)
    return path
