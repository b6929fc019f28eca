"""The time within a step in which no kernel runs, for eager steps against replayed ones."""

import polars as pl

from moetrace.analyses.costs.sweeps import MIN_STEPS
from moetrace.analyses.frames import Frames
from moetrace.analyses.verdicts import Conclusions, Finding
from moetrace.analyses.wording import counted, duration, percent

NOTABLE_IDLE_SHARE = 0.1  # the gaps of eager steps, in the time of all steady steps
_WIDEST_GRAPH = 32


def with_idle(steps: pl.DataFrame, kernels: pl.DataFrame) -> pl.DataFrame:
    """`steps` with `idle_ns`. Kernels can overlap, so it is the sum of the gaps and not the span less their time."""
    start, gpu = pl.col("start_ns"), ["pid", "device"]
    gap = (start - (start + pl.col("duration_ns")).cum_max().shift()).clip(0).fill_null(0)
    timelines = kernels.select(*gpu, "start_ns", "duration_ns").partition_by(gpu, as_dict=True)
    parts = [steps.clear().with_columns(idle_ns=pl.lit(0, pl.Int64))]
    for key, own in steps.partition_by(gpu, as_dict=True).items():
        if key in timelines:
            starts, idle_so_far = timelines[key].sort("start_ns").select(start, gap.cum_sum().alias("idle_ns"))
            first = starts.search_sorted(own["start_ns"]).clip(0, len(starts) - 1)
            last = starts.search_sorted(own["end_ns"]).clip(1) - 1
            parts.append(own.with_columns(idle_ns=(idle_so_far.gather(last) - idle_so_far.gather(first)).clip(0)))
    return pl.concat(parts)


def idle_time(frames: Frames) -> pl.DataFrame:
    """Per width and mode, the median step: its span from first kernel to last, and the gaps in that."""
    return _medians(frames.steps, frames)


def _medians(steps: pl.DataFrame, frames: Frames) -> pl.DataFrame:
    """A replay traced at graph level has a span but no kernels, so its idle time is not known."""
    span = pl.col("end_ns") - pl.col("start_ns")
    steps = steps.filter(span > 0, pl.col("gpu_ns") > 0, pl.col("mode").is_not_null())
    if not frames.hidden_graphs.is_empty():
        steps = steps.filter(pl.col("mode") == "eager")
    return (
        with_idle(steps, frames.kernels)
        .group_by("width", "mode")
        .agg(pl.len().cast(pl.Int64).alias("steps"), span.median().alias("span_ns"), pl.median("gpu_ns", "idle_ns"))
        .with_columns(idle_share=pl.col("idle_ns") / pl.col("span_ns"))
        .sort("width", "mode")
    )


def conclusions(frames: Frames) -> Conclusions:
    """Warm-up steps load kernels on first use, so a mode counts only at widths where it recurs.

    No graph would help a prompt's wide ubatch, and where the CPU runs splits the GPU idles between steps, not in them.
    """
    wide_prompt = (pl.col("phase") == "prompt") & (pl.col("width") > _WIDEST_GRAPH)
    beside_the_point = frames.passes.filter(wide_prompt | (pl.col("cpu_splits") > 0) | (pl.col("upload_layers") > 0))
    steps = frames.steps.join(beside_the_point, left_on="pass_id", right_on="id", how="anti")
    usual = _medians(steps.filter("steady"), frames)
    usual = usual.filter(pl.col("steps") >= MIN_STEPS, pl.col("mode") != "capture")
    modes = usual.group_by("mode").agg((pl.col("idle_ns", "span_ns") * pl.col("steps")).sum(), pl.col("steps").sum())
    parts, figures = [], dict[str, float | int | str | None]()
    notable = False
    for mode, idle_ns, span_ns, steps in modes.sort("mode").rows():
        kind = "eager step" if mode == "eager" else "replayed step"
        parts.append(f"{percent(idle_ns / span_ns)} of {counted(steps, kind)} ({duration(idle_ns / steps)} each)")
        figures |= {f"{mode}_idle_share": idle_ns / span_ns, f"{mode}_idle_ns": idle_ns / steps, f"{mode}_steps": steps}
        notable |= mode == "eager" and idle_ns >= NOTABLE_IDLE_SHARE * float(modes["span_ns"].sum())
    if not parts:
        return Conclusions()
    message = f"The GPU idles between kernels for {' and '.join(parts)}."
    if "eager_steps" in figures:
        message += " Graphs can win back no more than that; profiling widens eager gaps."
    return Conclusions(findings=(Finding("idle_time", message, notable=notable, figures=figures),))
