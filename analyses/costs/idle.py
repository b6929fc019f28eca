"""The time within a step in which no kernel runs, for eager steps against replayed ones."""

import polars as pl

from moetrace.analyses.costs.sweeps import MIN_STEPS
from moetrace.analyses.costs.wording import counted, duration, percent
from moetrace.analyses.frames import Frames
from moetrace.analyses.verdicts import Conclusions, Finding

NOTABLE_IDLE_SHARE = 0.15


def _steps(frames: Frames) -> pl.DataFrame:
    """A replay traced at graph level has a span but no kernels, so its idle time is not known."""
    span = pl.col("end_ns") - pl.col("start_ns")
    steps = frames.steps.filter(span > 0, pl.col("gpu_ns") > 0, pl.col("mode").is_not_null())
    if not frames.hidden_graphs.is_empty():
        steps = steps.filter(pl.col("mode") == "eager")
    return steps.with_columns(span_ns=span, idle_ns=(span - pl.col("gpu_ns")).clip(0))


def idle_time(frames: Frames) -> pl.DataFrame:
    """Per width and mode, the median step: its span from first kernel to last, and the gaps in that."""
    return (
        _steps(frames)
        .group_by("width", "mode")
        .agg(pl.col("span_ns", "gpu_ns", "idle_ns").median(), steps=pl.len().cast(pl.Int64))
        .select(
            "width", "mode", "steps", "span_ns", "gpu_ns", "idle_ns", idle_share=pl.col("idle_ns") / pl.col("span_ns")
        )
        .sort("width", "mode")
    )


def conclusions(frames: Frames) -> Conclusions:
    """Warm-up steps load kernels on first use, so a mode counts only at widths where it recurs."""
    usual = idle_time(frames).filter(pl.col("steps") >= MIN_STEPS, pl.col("mode") != "capture")
    modes = usual.group_by("mode").agg((pl.col("idle_ns", "span_ns") * pl.col("steps")).sum(), pl.col("steps").sum())
    parts, figures = [], dict[str, float | int | str | None]()
    notable = False
    for mode, idle_ns, span_ns, steps in modes.sort("mode").rows():
        kind = "eager step" if mode == "eager" else "replayed step"
        parts.append(f"{percent(idle_ns / span_ns)} of {counted(steps, kind)} ({duration(idle_ns / steps)} each)")
        figures |= {f"{mode}_idle_share": idle_ns / span_ns, f"{mode}_idle_ns": idle_ns / steps, f"{mode}_steps": steps}
        notable |= mode == "eager" and idle_ns / span_ns >= NOTABLE_IDLE_SHARE
    if not parts:
        return Conclusions()
    message = f"The GPU idles between kernels for {' and '.join(parts)}."
    if "eager_steps" in figures:
        message += " Graphs can win back no more than that; profiling widens eager gaps."
    return Conclusions(findings=(Finding("idle_time", message, notable=notable, figures=figures),))
