"""What a capture ran, in the terms that the instrumented kernels take."""

from collections.abc import Collection
from dataclasses import asdict, dataclass

import polars as pl

from moetrace.analyses.dispatch.fit import fit, respelled
from moetrace.analyses.frames import Frames
from moetrace.analyses.run import read_run
from moetrace.rules.environment import RENAMED_VARIABLES
from moetrace.rules.ggml_types import is_quantized
from moetrace.rules.producers import LUCEBOX

_MOST = 8  # kinds of layer, and widths
_SAME_NAME = ("GGML_CUDA_DISABLE_GRAPHS", "GGML_CUDA_DISABLE_FUSION", "LUCE_MMQ_DP_MAX_NE1")


@dataclass(frozen=True)
class Workload:
    """`layers` has the types of gate and up, and of down, for each kind of layer. `sizes` lacks what is unknown."""

    layers: list[tuple[str, str]]
    widths: list[int]
    sizes: dict[str, int]
    environment: dict[str, str]
    stand_ins: dict[str, str]
    dispatches_alike: bool
    types: list[str]


def workload(frames: Frames, supported: Collection[str]) -> Workload | None:
    """None if the capture shows no expert matmul. A type without a kernel gets one that is not grouped either."""
    known = frames.decisions.drop_nulls(["type", "width"])
    steady = known.filter("steady") if known["steady"].any() else known
    if steady.is_empty():
        return None
    lacking = sorted(set(steady["type"]) - set(supported))
    stand_ins = {name: "iq4_nl" if is_quantized(name) else "f16" for name in lacking}
    kind, is_down = pl.col("type").replace(stand_ins), pl.col("role").eq_missing("down")
    layers = steady.group_by("layer", pl.when(pl.col("layer").is_null()).then("type"), maintain_order=True).agg(
        up=pl.coalesce(kind.filter(~is_down).first(), kind.first()),
        down=pl.coalesce(kind.filter(is_down).first(), kind.first()),
    )
    widths = steady.group_by("width").agg(pl.sum("executions")).top_k(_MOST, by=["executions", "width"])
    return Workload(
        layers.select("up", "down").unique(maintain_order=True).head(_MOST).rows(),
        sorted(widths["width"]),
        _sizes(frames, steady),
        _environment(frames),
        stand_ins,
        read_run(frames).has("grouped") is not False,
        steady.select(kind).to_series().unique(maintain_order=True).to_list(),
    )


def _sizes(frames: Frames, decisions: pl.DataFrame) -> dict[str, int]:
    ups = decisions.filter(pl.col("role").ne_missing("down"), ne11=1)
    shown = {"n_experts": decisions["n_experts"], "top_k": decisions["top_k"], "n_embd": ups["k"], "n_ff": ups["rows"]}
    stated = asdict(read_run(frames).model)
    found = {size: next(filter(None, values), stated[size]) for size, values in shown.items()}
    return {size: value for size, value in found.items() if value}


def _environment(frames: Frames) -> dict[str, str]:
    """The variables that the build read, or that its decisions imply, under the names that our kernels read."""
    run = read_run(frames)
    found = fit(frames.decisions, run)
    producer, environment = (found.producer, found.environment) if found else (run.producer, run.environment)
    read = [producer.variable_prefix + name for name in RENAMED_VARIABLES if name != "MMID_TELEMETRY"]
    names = (*read, *_SAME_NAME) if "grouped" in producer.features else _SAME_NAME[:1]
    return {respelled(name, LUCEBOX): environment[name] for name in names if name in environment}
