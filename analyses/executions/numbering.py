"""The result of a join, and the final numbers of its steps and shapes."""

from dataclasses import dataclass, field

import polars as pl

from moetrace.analyses.executions.totals import with_steady
from moetrace.parsers.schemas import SCHEMAS, conform

ROW = pl.Schema(dict(SCHEMAS["executions"]) | dict.fromkeys(("first", "last", "own_id", "own_step"), pl.Int64()))


@dataclass(frozen=True)
class Joined:
    """`notes` are (code, count, of). Where the runs differ, `strangers` are the traced executions."""

    executions: pl.DataFrame
    steps: pl.DataFrame
    notes: list[tuple[str, int | None, int | None]] = field(default_factory=list)
    strangers: pl.DataFrame | None = None


def renumbered(rows: pl.DataFrame, steps: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Numbers steps and shapes in the order of `steps`, and gives each execution what its step knows."""
    launched_graph = pl.col("mode").fill_null(pl.when(pl.col("pid").is_not_null()).then(pl.lit("replay")))
    rows, steps = rows.with_columns(launched_graph), steps.with_columns(launched_graph) if "pid" in steps else steps
    sizes = rows.group_by("step").agg(pl.max("width"), executions=pl.len())
    steps = steps.drop("width", "executions", strict=False).with_columns(
        pl.col("step").cast(pl.Int64), number=pl.int_range(pl.len())
    )
    steps = steps.join(sizes, on="step", how="left", maintain_order="left").with_columns(
        pl.col("executions").fill_null(0), shape=pl.min("number").over("shape").rank("dense").cast(pl.Int64) - 1
    )
    steps = with_steady(steps)
    if "merges_steps" in steps:  # how often their shapes came is unknown, so they are judged
        steps = steps.with_columns(pl.col("steady") | pl.col("merges_steps").fill_null(False))
    of_step = steps.select("step", "number", "shape", "steady", pl.col("run").cast(pl.Int64))
    rows = (
        conform(rows, ROW)
        .drop("run")
        .join(of_step, on="step", maintain_order="left")
        .sort("number", maintain_order=True)
    )
    return rows.with_columns(step="number"), conform(steps.with_columns(step="number"), SCHEMAS["steps"])
