"""Where the difference in time between two arms lies: in which path and stage, which other kernel, or idle time."""

import polars as pl

from moetrace.analyses.comparison.arms import Arm
from moetrace.analyses.comparison.reasons import token_ns
from moetrace.analyses.comparison.traces import compared_steps, step_qualifiers
from moetrace.analyses.costs.breakdown import MOE, OTHER, gpu_time, with_decisions
from moetrace.analyses.costs.idle import with_idle
from moetrace.analyses.costs.summaries import hides_graph_kernels
from moetrace.analyses.costs.sweeps import MIN_STEPS, by_passes
from moetrace.analyses.frames import Frames
from moetrace.analyses.passes import phases

IDLE = "idle"
SCHEMA = pl.Schema(
    {
        **dict.fromkeys(("arm", "part", "path", "stage", "kernel"), pl.String),
        **dict.fromkeys(("base_ns", "new_ns", "difference_ns", "share"), pl.Float64),
    }
)
_PLACE = ("part", "path", "stage", "kernel")


def attribution(base: Arm, new: Arm) -> tuple[pl.DataFrame, bool]:
    """The difference, largest first, and whether it is over equal numbers of steps rather than over totals."""
    if new.part is not None:
        return SCHEMA.to_frame(), True
    sides = base.frames, new.frames
    steps = [compared_steps(side) for side in sides]
    stepped = all(side.height for side in steps)
    if any(map(by_passes, sides)):
        times, stepped = _phase_time(sides), True
    elif stepped:
        keys = ["width", *step_qualifiers(steps)]
        steps = [side.filter(pl.col("moe_ns") > 0) for side in steps]
        before, after = (side.group_by(keys).len() for side in steps)
        counts = before.join(after, on=keys, nulls_equal=True).select(*keys, common=pl.min_horizontal("^len.*$"))
        times = [_step_time(frames, side, counts, keys) for frames, side in zip(sides, steps, strict=True)]
    elif any(map(hides_graph_kernels, sides)):
        times = [SCHEMA.to_frame()]
    else:
        times = [gpu_time(side).select(*_PLACE, time_ns=pl.col("gpu_ns").cast(pl.Float64)) for side in sides]
    if any(side.is_empty() for side in times):
        return SCHEMA.to_frame(), True
    return _difference(*times).with_columns(arm=pl.lit(new.name)).select(SCHEMA.names()), stepped


def _phase_time(sides: tuple[Frames, Frames]) -> list[pl.DataFrame]:
    """Each phase counts for as many tokens as the shorter arm has. Its name is the `stage`."""
    before, after = map(phases, sides)
    common = {phase: min(before[phase].tokens, after[phase].tokens) for phase in before if phase in after}
    common = {phase: tokens for phase, tokens in common.items() if before[phase].tps and after[phase].tps}
    schema = {**dict.fromkeys(_PLACE, pl.String), "time_ns": pl.Float64}
    return [
        pl.DataFrame(
            [
                {"part": cause, "stage": phase, "time_ns": tokens * token_ns(costs[phase], cause)}
                for phase, tokens in common.items()
                for cause in costs[phase].shares
            ],
            schema=schema,
        )
        for costs in (before, after)
    ]


def _step_time(frames: Frames, steps: pl.DataFrame, counts: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Each kind of step counts as often as the shorter arm ran it. The first of a kind still loads kernels."""
    settled = (pl.col("start_ns") > pl.col("start_ns").min()) | (pl.len() < MIN_STEPS)
    steps = (
        steps.filter(settled.over(keys))
        .join(counts, on=keys, nulls_equal=True)
        .with_columns(weight=pl.col("common") / pl.len().over(keys))
    )
    in_moe = pl.col("execution_id").is_not_null()
    kernels = (
        with_decisions(frames, "path")
        .sort("start_ns")
        .join_asof(
            steps.lazy().select("pid", "device", "start_ns", "end_ns", "weight").sort("start_ns"),
            on="start_ns",
            by=["pid", "device"],
            check_sortedness=False,
        )
        .filter(pl.col("start_ns") < pl.col("end_ns"))
        .group_by(
            "path",
            part=pl.when(in_moe).then(pl.lit(MOE)).otherwise(pl.lit(OTHER)),
            stage=pl.when(in_moe).then("stage"),
            kernel="short_name",
        )
        .agg(time_ns=(pl.col("duration_ns") * pl.col("weight")).sum())
        .collect()
    )
    recurring = with_idle(steps.filter(pl.col("common") >= MIN_STEPS), frames.kernels)
    idle = (
        recurring.with_columns(part=pl.lit(IDLE))
        .group_by("part")
        .agg(time_ns=(pl.col("idle_ns") * pl.col("weight")).sum())
    )
    return pl.concat([kernels, idle], how="diagonal")


def _difference(base: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """A stage of a path is one row, whichever kernels serve it, so that a swap of kernels shows as its net effect."""
    both = pl.concat([base.rename({"time_ns": "base_ns"}), new.rename({"time_ns": "new_ns"})], how="diagonal")
    difference = pl.col("new_ns") - pl.col("base_ns")
    return (
        both.group_by("part", "path", "stage", alone=pl.when(pl.col("part") != MOE).then("kernel"))
        .agg(pl.col("base_ns", "new_ns").sum().round(), pl.col("kernel").drop_nulls().unique().sort().str.join(", "))
        .with_columns(pl.col("kernel").replace("", None), difference_ns=difference)
        .with_columns(share=(pl.col("difference_ns") / pl.col("difference_ns").abs().sum()).abs().fill_nan(None))
        .sort(difference.abs(), *_PLACE, descending=True)
    )
