"""Passes, and the host's work within them, as spans beside those of `timeline`."""

import polars as pl

from moetrace.analyses.frames import Frames
from moetrace.analyses.passes.handovers import handovers
from moetrace.analyses.passes.work import Work

FIGURES = ("pass", "phase", "cpu_ns", "upload_ns", "upload_gap_ns", "kernel_ns", "gpu_wait_ns", "first_use_ns")
_LENGTH = (pl.col("end_ns") - pl.col("start_ns")).alias("duration_ns")


def pass_spans(frames: Frames) -> pl.DataFrame:
    """`kind` is pass or split."""
    passes = frames.passes.rename({"id": "pass"})
    name = pl.concat_str(
        pl.format("pass {}", "pass"),
        pl.when("draft").then(pl.lit("draft")),
        pl.col("phase").fill_null("warm-up"),
        pl.format("width {}", "width"),
        separator=", ",
        ignore_nulls=True,
    )
    whole = passes.select(
        *("pid", "start_ns", _LENGTH, "width", "mode", *FIGURES),
        bytes="upload_bytes",
        kind=pl.lit("pass"),
        lane=pl.lit("passes"),
        name=name,
    )
    if passes.is_empty():
        return whole
    splits = _probed(frames, passes) if "probe" in passes["source"] else _on_cpu(frames, passes)
    return pl.concat([whole, splits.with_columns(kind=pl.lit("split"), lane=pl.lit("splits"))], how="diagonal")


def _probed(frames: Frames, passes: pl.DataFrame) -> pl.DataFrame:
    splits = frames.probe_splits.rename({"pass": "probe_pass"})
    splits = splits.join(passes.select("pid", "probe_pass", "pass"), on=("pid", "probe_pass"))
    name = pl.when("on_cpu").then("backend").otherwise(pl.format("{}, launching", "backend"))
    return splits.select("pid", "pass", "start_ns", duration_ns="compute_ns", name=name)


def _on_cpu(frames: Frames, passes: pl.DataFrame) -> pl.DataFrame:
    """From a split's results reaching the host, or from the start of a pass, until the GPU gets its next inputs."""
    found = handovers(Work(frames.kernels, frames.hidden_graphs), frames.copies).drop_nulls("opened_ns")
    holders = passes.filter(pl.col("cpu_ns") > 0).select("pid", "pass", "start_ns", "end_ns")
    rows = found.sort("opened_ns").join_asof(
        holders, left_on="opened_ns", right_on="start_ns", by="pid", check_sortedness=False
    )
    opens = pl.col("pass").is_first_distinct()
    rows = rows.filter(pl.col("opened_ns") < pl.col("end_ns")).with_columns(
        start_ns=pl.when(opens).then("start_ns").otherwise("downloaded_ns"), end_ns="opened_ns"
    )
    return rows.select("pid", "pass", "start_ns", _LENGTH, name=pl.lit("CPU")).filter(pl.col("duration_ns") > 0)
