"""Steps by mode: over the run, and by shape."""

import polars as pl

from moetrace.analyses.dispatch.graph_gates import with_eligibility
from moetrace.analyses.frames import Frames
from moetrace.analyses.run import read_run
from moetrace.analyses.views import MOST_ROWS
from moetrace.analyses.views.bands import UNKNOWN, with_width_band

MODES = ("eager", "capture", "replay")
_MOST_BINS = 700


def mode_bins(steps: pl.DataFrame) -> pl.DataFrame:
    """For each width and mode, the stretches of the run in which it occurs. A long run has several steps in a bin."""
    banded = with_width_band(steps.with_columns(pl.col("mode").fill_null(UNKNOWN)))
    size = steps.height // _MOST_BINS + 1
    while True:
        bins = banded.group_by("column", "widths", "mode", bin=pl.int_range(pl.len()) // size).agg(
            first=pl.min("step"), last=pl.max("step"), steps=pl.len(), line=pl.min("line")
        )
        if bins.height <= MOST_ROWS:
            return bins.drop("bin").sort("first")
        size *= 2


def step_shapes(frames: Frames) -> pl.DataFrame:
    repeats = (pl.col("shape") == pl.col("shape").shift()) & (pl.col("run") == pl.col("run").shift())
    return (
        frames.steps.with_columns(repeats=repeats)
        .group_by("run", "shape", maintain_order=True)
        .agg(
            pl.first("width", "steady"),
            pl.len().cast(pl.Int64).alias("steps"),
            *((pl.col("mode") == mode).sum().cast(pl.Int64).alias(mode) for mode in MODES),
            pl.sum("repeats").cast(pl.Int64),
            pl.first("file", "line"),
        )
        .sort("steps", descending=True, maintain_order=True)
    )


def graph_vetoes(frames: Frames) -> pl.DataFrame:
    nodes = with_eligibility(frames.decisions, read_run(frames)).filter(~pl.col("eligible"))
    return (
        nodes.group_by("steady", "layer", "type", "width", "path", basis="eligibility_basis", maintain_order=True)
        .agg(pl.first("node", "veto"), pl.sum("executions"), pl.first("file"), line=pl.first("graph_line"))
        .sort("steady", "executions", descending=True, maintain_order=True)
    )
