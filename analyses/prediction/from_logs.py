"""The runs of a capture's logs as baselines."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import polars as pl

from moetrace.analyses.frames import SCHEMAS, Frames
from moetrace.analyses.placement import offload
from moetrace.analyses.prediction import from_traces, shape
from moetrace.analyses.prediction.baselines import PLAIN, Baseline, Result, Test
from moetrace.analyses.prediction.configs import Config
from moetrace.analyses.prediction.costs.work import PHASES, Observation, Setup, Work, job_of
from moetrace.analyses.prediction.shape import MIB, Shape
from moetrace.analyses.run import Run, read_run
from moetrace.analyses.run.gpus import on_host
from moetrace.analyses.run.load import total
from moetrace.analyses.run.speeds import Speed
from moetrace.analyses.sweeps.measurements import measurements
from moetrace.analyses.verdicts import Phase
from moetrace.rules.benchmark_tools import SWEEP_BENCH
from moetrace.rules.flags import ALL_LAYERS, CpuMoe, Options, Override
from moetrace.rules.flags.table import IK
from moetrace.rules.flags.wishes import numbers_pattern
from moetrace.rules.offload import DEFAULT_MIN_BATCH
from moetrace.rules.placement import gpu_blocks

_USUAL_ANSWER = 256
_ROW_NOISE = 0.08
_SAME_BYTES = 0.06


def read_logs(frames: Frames, model: Shape | None) -> list[Baseline]:
    found = (_baseline(one, model) for one in _runs(frames))
    return [baseline for baseline in found if baseline.results or baseline.config.shape.tensors]


def _runs(frames: Frames) -> Iterator[Frames]:
    """Files that each have timings are runs of their own. Otherwise they are the streams of one."""

    def of_file(name: str, file: str) -> pl.DataFrame:
        frame: pl.DataFrame = getattr(frames, name)
        return frame.filter(file=file)

    with_speeds = {*frames.timings["file"], *frames.tables.filter(tool=SWEEP_BENCH)["file"]}
    timed = [file for file in frames.sources["file"] if file in with_speeds]
    if len(timed) < 2:
        yield frames
        return
    for file in timed:
        yield Frames({name: partial(of_file, name, file) for name, schema in SCHEMAS.items() if "file" in schema})


def _baseline(frames: Frames, model: Shape | None) -> Baseline:
    run = read_run(frames)
    own = shape.of_log(run)
    is_described = bool(own.tensors or run.speeds.prompt or run.speeds.generation or frames.passes.height)
    config = _config(frames, run, model if model and is_described and shape.same_model(model, own) else own)
    prompt, generation = run.speeds.prompt, run.speeds.generation
    depth = prompt.tokens / prompt.requests.height if prompt and prompt.tokens else 0
    is_sweep = SWEEP_BENCH in frames.tables["tool"]
    if is_sweep and prompt and generation:  # its answers follow each ubatch of one long prompt
        depth = max(prompt.tokens - generation.tokens, 0) / 2
    results = (_result("prompt", prompt, 0, is_sweep), _result("generation", generation, depth, is_sweep))
    traced = {result.test.phase: result for result in from_traces.results(frames)}
    traced |= {result.test.phase: result for result in results if result}
    names = tuple(gpu.description for gpu in run.gpus or ())
    traits = {"producer": config.producer, "gpus": names if all(names) else None}
    return Baseline(
        next(iter((*frames.timings["file"].tail(1), *frames.tables["file"], *frames.sources["file"])), ""),
        "log",
        config,
        tuple(traced[phase] for phase in PHASES if phase in traced),
        {name: value for name, value in traits.items() if value not in (None, ())},
        (
            *_by_depth(frames, config.setup),
            *from_traces.parts(frames, config, depth),
            *from_traces.routing(frames, config.setup, config.shape.n_experts),
        ),
        run.gpus,
        names[0] if names else None,
        from_traces.upload_share(frames),
        total(line for line in run.load.draft("weights", "buffer") if not on_host(line.name)),
    )


def _by_depth(frames: Frames, setup: Setup) -> Iterator[Observation]:
    """sweep-bench's first and last rows show what the context costs."""
    rows = [row for row in measurements(frames) if row.tool == SWEEP_BENCH and row.tps > 0]
    for phase in PHASES:
        own = [row for row in rows if row.phase == phase]
        for row in own[:1] + own[1:][-1:]:
            yield Observation(job_of(setup, Work(phase, (row.tokens,), row.depth)), row.tokens / row.tps, _ROW_NOISE)


def _config(frames: Frames, run: Run, model: Shape) -> Config:
    placement, producer = run.placement, None if run.producer.name == "unknown" else run.producer.name
    speculates = bool(run.speeds.drafts or run.load.draft or run.options.draft_model or run.options.spec_type)
    shown = Options(
        n_ubatch=from_traces.ubatch(frames),
        kv_offload=True if any(gpu.context_mib for gpu in run.gpus or ()) else None,
        expert_cache_slots=1 if placement.memory == "cache" else None,
    )
    plain = replace(PLAIN, draft_model=None, spec_type="some") if speculates else PLAIN
    options = plain | shown | run.options
    if placement.memory == "pinned" and options.load_mode is None:
        options = replace(options, load_mode="none")
    stopped = {blocker.code for blocker in offload.verdict(frames, run).blockers}
    if "offload_disabled" in stopped:
        options = replace(options, op_offload=False)
    seen_pinned = None if placement.memory is None else placement.memory == "pinned"
    config = Config(model, options, producer, run.producer.build, hidden=True, seen_pinned=seen_pinned)
    if run.gpus == ():
        return config
    overrides = _overrides(run, model)
    if run.recorded.overrides and not model.n_layers:
        return replace(config, hidden=False)
    if overrides is None or not model.n_layers:
        return config if placement.some_on_host is not False else config.changed(Options(ALL_LAYERS, ()))
    options = replace(options, overrides=overrides, n_gpu_layers=_gpu_layers(config, placement.cpu_blocks or 0))
    config = replace(config, options=options, hidden=False, fitted=bool(run.load.lines("fit_layers")))
    named, held = model.bytes((config.on_host or frozenset()) & model.experts), _host_expert_bytes(run, config)
    return replace(config, scale=held / named) if named and held and abs(held / named - 1) > _SAME_BYTES else config


def _overrides(run: Run, model: Shape) -> tuple[Override | CpuMoe, ...] | None:
    """Flags that would place the experts as the run did. Where only their number is known, so is only that right."""
    placement, blocks, cpu_blocks = run.placement, model.expert_blocks, run.placement.cpu_blocks or 0
    if run.recorded.overrides:
        return run.recorded.overrides
    if placement.some_on_host is False:
        return ()
    if placement.tensors:
        moved: dict[str, list[int]] = defaultdict(list)
        for tensor in placement.tensors:
            # A block that `-ngl` left on the CPU may have an override too, as it has if all others do.
            if tensor.on_host and (tensor.layer >= cpu_blocks or cpu_blocks < len(blocks) == placement.host_layers):
                moved[tensor.role or ".*"].append(tensor.layer)
        return tuple(_experts_of(layers, role) for role, layers in moved.items())
    count = placement.about_host_layers
    if count is None or not blocks:
        return None
    chosen = blocks[::-1] if run.producer.name == IK else blocks
    return (_experts_of(chosen[:count]),)


def _experts_of(blocks: Iterable[int], role: str = ".*") -> Override:
    return Override(rf"blk\.({numbers_pattern(blocks)})\.ffn_{role}_exps")


def _gpu_layers(config: Config, cpu_blocks: int) -> int:
    """The `-ngl` that leaves so many blocks on the CPU."""
    n_layers = config.shape.n_layers or 0

    def left(count: int) -> int:
        return gpu_blocks(Options(count), n_layers, config.producer, config.build)[0].start

    return next((count for count in range(n_layers + 1) if cpu_blocks and left(count) == cpu_blocks), ALL_LAYERS)


def _host_expert_bytes(run: Run, config: Config) -> float | None:
    on_gpus = [gpu.weights_mib for gpu in run.gpus or ()]
    model = config.shape
    if model.header and on_gpus and None not in on_gpus:
        others = model.bytes(model.others - (config.on_host or frozenset()))
        return max(0.0, model.expert_bytes + others - sum(filter(None, on_gpus)) * MIB)
    return run.placement.host_mib and run.placement.host_mib * MIB


def _result(phase: Phase, speed: Speed | None, depth: float, is_sweep: bool) -> Result | None:
    """Requests are pooled by the order of their length. A bare rate says nothing of a prompt, whose length matters."""
    if speed is None or (speed.requests.is_empty() and phase == "prompt"):
        return None
    if speed.requests.is_empty() or is_sweep:
        tokens = speed.tokens or _USUAL_ANSWER
        return Result(Test(phase, (Work(phase, (tokens,), depth),)), (tokens / speed.tps,))
    order = (pl.col("tokens") / DEFAULT_MIN_BATCH).log(8).floor().clip(-1) if phase == "prompt" else pl.lit(0)
    is_first = (pl.int_range(pl.len()) == 0) & (phase == "prompt")
    pools = speed.requests.group_by(order=order, is_first=is_first, maintain_order=True).agg(
        "tokens", pl.sum("seconds")
    )
    works = tuple(Work(phase, tuple(lengths), depth, is_first=first) for _, first, lengths, _ in pools.rows())
    return Result(Test(phase, works), tuple(pools["seconds"]))
