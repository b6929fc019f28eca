"""What a trace, the probe or a recorded routing adds to a run's timings."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from moetrace.analyses.frames import Frames
from moetrace.analyses.passes import phases
from moetrace.analyses.prediction.baselines import Result, Test
from moetrace.analyses.prediction.costs.work import Observation, Part, Passes, Setup, Work, job
from moetrace.analyses.slots.recorded import routing_widths

_NOISES: dict[Part, float] = {"upload": 0.04, "cpu": 0.08, "kernels": 0.15}
_ROUTING_NOISE = 0.03
_WIDTH = pl.col("width")


def ubatch(frames: Frames) -> int | None:
    """The width of the widest prompt pass, if another pass of the same prompt followed it."""
    is_prompt = pl.col("phase") == "prompt"
    full = _own(frames).filter(is_prompt & is_prompt.shift(-1) & (_WIDTH.max() == _WIDTH) & (_WIDTH % 32 == 0))
    return full["width"][0] if full.height else None


def results(frames: Frames) -> Iterator[Result]:
    """The speeds of a trace without a log. Prompt passes in a row are one prompt."""
    runs = _own(frames).group_by(run=pl.col("phase").rle_id(), maintain_order=True).agg(pl.first("phase"), _WIDTH.sum())
    for phase, cost in phases(frames).items():
        lengths = tuple(runs.filter(phase=phase)["width"])
        if cost.tps and lengths:
            yield Result(Test(phase, (Work(phase, lengths),)), (sum(lengths) / cost.tps,))


def parts(frames: Frames, setup: Setup, depth: float) -> Iterator[Observation]:
    """The typical upload, CPU and kernel time of the widest prompt passes and the usual generation passes."""
    for phase, cost in phases(frames).items():
        usual = _own(frames).filter(phase=phase, width=cost.width or 0)
        if usual.is_empty():
            continue
        medians = usual.select(
            upload=(pl.col("upload_ns") + pl.col("dense_upload_ns").fill_null(0)).median(),
            cpu=pl.median("cpu_ns"),
            kernels=pl.median("kernel_ns"),
        ).row(0, named=True)
        one = job(setup, phase, (Passes(cost.width or 1, 1),), depth)
        uploads = bool(medians["upload"])
        as_modelled = uploads == (one.passes[0].width >= setup.min_batch)
        wanted = {"upload": uploads and as_modelled, "cpu": not uploads, "kernels": True}
        if cost.host_timed:  # the probe sees only how long the host waits for the GPU
            wanted |= {"upload": False, "kernels": False}
        for part, noise in _NOISES.items():
            if medians[part] and wanted[part] and (setup.host or part == "kernels"):
                yield Observation(replace(one, part=part), medians[part] / 1e9, noise)


def routing(frames: Frames, setup: Setup, n_experts: int | None) -> Iterator[Observation]:
    """How many of a block's experts the recorded passes of each width needed."""
    for width, distinct in routing_widths(frames).select("width", "distinct_experts").rows() if n_experts else ():
        if width > 1:
            one = replace(job(setup, "prompt", (Passes(width, 1),), 0), part="used_experts")
            yield Observation(one, distinct / (n_experts or 1), _ROUTING_NOISE)


def upload_share(frames: Frames) -> float | None:
    cost = phases(frames).get("prompt")
    return cost.shares["upload"] if cost and not cost.host_timed else None


def _own(frames: Frames) -> pl.DataFrame:
    return frames.passes.filter(~pl.col("draft"), pl.col("phase").is_not_null(), _WIDTH > 0)
