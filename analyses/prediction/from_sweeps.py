"""The rows of llama-bench and batched-bench as baselines, one for each combination of settings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from moetrace.analyses.prediction import shape
from moetrace.analyses.prediction.baselines import PLAIN, Baseline, Result, Test
from moetrace.analyses.prediction.configs import Config
from moetrace.analyses.prediction.costs.work import PHASES, Work
from moetrace.analyses.sweeps.measurements import Measurement
from moetrace.analyses.sweeps.spelling import FLAGS
from moetrace.rules.benchmark_tools import LLAMA_BENCH, SWEEP_BENCH
from moetrace.rules.flags import ALL_LAYERS, BY_SPELLING, Options, options_of
from moetrace.rules.flags.table import LLAMA

_LEAST_NOISE = 0.025
_FIRST_REAL_BUILD = 1000  # packagers' builds call themselves 0 or 1
_ROWS_OF_ONE_RUN = ("n_depth", "pl", "n_prompt", "n_kv_max")
_MEMORY_ONLY = ("type_k", "type_v")


def read_sweeps(rows: Sequence[Measurement], producer: str | None, model: shape.Shape | None) -> list[Baseline]:
    rows = [row for row in rows if row.phase and row.tokens and row.tps > 0]
    by_settings: dict[tuple[object, ...], list[Measurement]] = defaultdict(list)
    for row in rows:
        # A row of generated tokens lacks the batch sizes that sweep-bench's row of prompt tokens before it implies.
        if row.tool != SWEEP_BENCH or row.phase == "prompt" or not by_settings:
            settings = (item for item in row.settings.items() if item[0] not in _ROWS_OF_ONE_RUN)
            key = (row.evidence.file, *row.setup.items(), *settings)
        by_settings[key].append(row)
    placed = _with_placement(rows, producer)
    return [_baseline(same, producer, model, same[0].evidence.file not in placed) for same in by_settings.values()]


def _with_placement(rows: Sequence[Measurement], producer: str | None) -> set[str]:
    """The files that show it. ik's Markdown leaves out its overrides, where llama.cpp's leaves out only defaults."""
    first_counts = {row.evidence.file: row.settings.get("n_gpu_layers") for row in reversed(rows)}
    return {
        row.evidence.file
        for row in rows
        if (producer == LLAMA and row.tool == LLAMA_BENCH)
        or row.settings["n_cpu_moe"]
        or "tensor_buft_overrides" in row.settings
        or row.settings.get("n_gpu_layers") != first_counts[row.evidence.file]
    }


def _baseline(rows: list[Measurement], producer: str | None, model: shape.Shape | None, hidden: bool) -> Baseline:
    first = rows[0]
    own = shape.of_table(first)
    flags = {name: FLAGS[name] for name in first.settings if FLAGS.get(name) in BY_SPELLING}
    in_order = sorted(flags, key=lambda name: name == "n_cpu_moe")
    options = (
        PLAIN
        | Options(n_gpu_layers=ALL_LAYERS)
        | options_of((flags[name], str(first.settings[name])) for name in in_order)
    )
    if options.n_gpu_layers == -1:
        options = replace(options, n_gpu_layers=ALL_LAYERS)
    model = model if model and shape.same_model(model, own) else own
    build = first.build if producer and (first.build or 0) >= _FIRST_REAL_BUILD else None
    config = Config(model, options, producer, build, hidden=hidden or bool(first.settings.get("fit_target")))
    unread = first.settings.keys() - flags.keys() - {*_ROWS_OF_ONE_RUN, "model_filename"}
    traits: dict[str, object] = {
        name: first.settings[name] for name in (*unread, *_MEMORY_ONLY) if name in first.settings
    }
    traits |= {"overrides": options.overrides} if config.host.hidden else {}
    backend, gpu = first.setup.get("backends"), first.setup.get("gpu_info")
    return Baseline(
        first.evidence.file,
        "sweep",
        config,
        tuple(_over_all_depths(rows) if first.tool == SWEEP_BENCH else map(_result, rows)),
        traits | dict(first.setup),
        gpus=() if backend in ("CPU", "BLAS") else None,
        gpu_name=str(gpu) if gpu else None,
    )


def _over_all_depths(rows: Sequence[Measurement]) -> Iterator[Result]:
    """sweep-bench's rows are the ubatches of one long prompt, with some tokens generated after each."""
    for phase in PHASES:
        if own := [row for row in rows if row.phase == phase]:
            depth = own[0].depth if phase == "prompt" else fmean(row.depth for row in own)
            work = Work(phase, (sum(row.tokens for row in own),), depth)
            yield Result(Test(phase, (work,)), (sum(row.tokens / row.tps for row in own),), _LEAST_NOISE)


def _result(row: Measurement) -> Result:
    work = Work(row.phase or "prompt", (row.tokens,), row.depth, row.sequences)
    noise = (_LEAST_NOISE**2 + (row.deviation / row.tps / 1.5) ** 2) ** 0.5
    return Result(Test(row.test, (work,)), (work.tokens / row.tps,), noise)
