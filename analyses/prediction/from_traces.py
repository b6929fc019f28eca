"""What a trace, the probe or a recorded routing adds to a run's timings."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from moetrace.analyses.frames import Frames
from moetrace.analyses.passes import phases
from moetrace.analyses.prediction.baselines import Result, Test
from moetrace.analyses.prediction.configs import Config
from moetrace.analyses.prediction.costs.work import Observation, Part, Passes, Setup, Work, job
from moetrace.analyses.slots.recorded import routing_widths

_NOISES: dict[Part, float] = {"upload": 0.06, "cpu": 0.08, "kernels": 0.15, "used_experts": 0.04}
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


def parts(frames: Frames, config: Config, depth: float) -> Iterator[Observation]:
    """What the widest prompt passes and the usual generation passes typically took, and how much they uploaded."""
    setup, model = config.setup, config.shape
    host_bytes = model.expert_bytes * setup.host.prompt_experts if model.sized else 0
    for phase, cost in phases(frames).items():
        usual = _own(frames).filter(phase=phase, width=cost.width or 0)
        if usual.is_empty():
            continue
        typical = _typical(usual)
        one = job(setup, phase, (Passes(cost.width or 1, 1),), depth)
        uploads, offloaded = bool(typical["bytes"]), one.passes[0].width >= setup.min_batch
        values: dict[Part, float | None] = {"kernels": typical["kernels"]}
        if setup.host and not uploads:
            values["cpu"] = typical["cpu"]
        elif setup.host and offloaded:
            # The probe times the host, which only a pageable upload holds up.
            values["upload"] = None if cost.host_timed and setup.pinned else typical["upload"]
            values["used_experts"] = host_bytes and min(typical["bytes"] / host_bytes, 1)
        for part, value in values.items():
            if value:
                yield Observation(replace(one, part=part), value, _NOISES[part])


def _typical(passes: pl.DataFrame) -> dict[str, float]:
    warm = passes.filter(~pl.col("first_use") | pl.col("first_use").all())
    return warm.select(
        upload=pl.sum_horizontal("upload_ns", "upload_gap_ns", "dense_upload_ns").median() / 1e9,
        cpu=pl.median("cpu_ns") / 1e9,
        kernels=pl.median("kernel_ns") / 1e9,
        bytes=pl.median("upload_bytes").fill_null(0),
    ).row(0, named=True)


def routing(frames: Frames, setup: Setup, n_experts: int | None) -> Iterator[Observation]:
    """How many of a block's experts the recorded passes of each width needed."""
    for width, distinct in routing_widths(frames).select("width", "distinct_experts").rows() if n_experts else ():
        if width > 1:
            one = replace(job(setup, "prompt", (Passes(width, 1),), 0), part="used_experts")
            yield Observation(one, distinct / (n_experts or 1), _NOISES["used_experts"])


def upload_share(frames: Frames) -> float | None:
    cost = phases(frames).get("prompt")
    return cost.shares["upload"] if cost and not cost.host_timed else None


def _own(frames: Frames) -> pl.DataFrame:
    return frames.passes.filter(~pl.col("draft"), pl.col("phase").is_not_null(), _WIDTH > 0)
