"""The layer by width map: its cells, and the log lines and kernels behind each."""

from typing import NamedTuple

import polars as pl

from moetrace.analyses.costs.breakdown import with_decisions
from moetrace.analyses.frames import Frames
from moetrace.analyses.views import MOST_ROWS
from moetrace.analyses.views.bands import UNKNOWN, span, with_width_band
from moetrace.rules.cuda.grouped import MAX_WIDTH

_KERNEL = ("layer", "type", "width", "path", "variant", "stage")
_CELL = ("row", "layers", "column", "widths")
_MOST_LAYER_ROWS = 128


class PathMap(NamedTuple):
    """All three have the columns `row`, `layers`, `column` and `widths`, which name a cell."""

    stripes: pl.DataFrame
    lines: pl.DataFrame
    kernels: pl.DataFrame


def expert_kernels(frames: Frames) -> pl.DataFrame:
    return (
        with_decisions(frames, "layer", "type", "width", "path", "variant")
        .drop_nulls("execution_id")
        .group_by(*_KERNEL, kernel="short_name")
        .agg(pl.max("registers"), launches=pl.len().cast(pl.Int64), gpu_ns=pl.sum("duration_ns"))
        .sort(*_KERNEL, "kernel", nulls_last=True)
        .collect()
    )


def path_map(decisions: pl.DataFrame, kernels: pl.DataFrame) -> PathMap:
    """Widths above 16 share columns, and then layers share rows, until each frame fits a chart."""
    places = decisions.select("layer", "type", "width").unique()
    for layers_a_row, exact_up_to in [(2**power, MAX_WIDTH) for power in range(4)] + [(2**p, 1) for p in range(3, 40)]:
        cells = with_width_band(_with_layer_band(places, layers_a_row), exact_up_to)
        decided, ran = (rows.join(cells, on=places.columns, nulls_equal=True) for rows in (decisions, kernels))
        found = PathMap(_stripes(decided), _lines(decided), _kernels(ran))
        if max(frame.height for frame in found) <= MOST_ROWS and cells["row"].n_unique() <= _MOST_LAYER_ROWS:
            return found
    return PathMap(*(frame.head(MOST_ROWS) for frame in found))


def _with_layer_band(places: pl.DataFrame, layers_a_row: int) -> pl.DataFrame:
    """What has no known layer gets a row for each type."""
    layer = pl.col("layer")
    unplaced = pl.when(layer.is_null()).then(pl.format("{}, layer unknown", pl.col("type").fill_null(UNKNOWN)))
    order = pl.struct(layer.is_null().alias("last"), (layer // layers_a_row).alias("band"), unplaced.alias("type"))
    return places.with_columns(row=order.rank("dense").cast(pl.Int64) - 1).with_columns(
        layers=pl.coalesce(unplaced, pl.format("layer {}", span(layer).over("row")))
    )


def _listed(column: str) -> pl.Expr:
    return pl.col(column).drop_nulls().unique().sort().head(6).str.join(", ")


def _totals() -> list[pl.Expr]:
    timed = pl.sum("timed_executions")
    return [pl.sum("executions"), pl.when(timed > 0).then(pl.sum("gpu_ns") / timed).alias("mean_ns")]


def _stripes(decided: pl.DataFrame) -> pl.DataFrame:
    """The kernels that a cell took divide it evenly, so that a rare one stays visible."""
    stripes = decided.group_by(*_CELL, "path", "variant").agg(_listed("type"), _listed("reason"), *_totals())
    return stripes.sort(*_CELL, "path", "variant").with_columns(
        stripe=pl.int_range(pl.len()).over(_CELL), stripes=pl.len().over(_CELL)
    )


def _lines(decided: pl.DataFrame) -> pl.DataFrame:
    """Each kind of decision in a cell, with the first line that shows it. Those with a reason come first."""
    cited = decided.with_columns(line=pl.coalesce("mmvq_line", "line", "graph_line"))
    return (
        cited.sort("run", "line", "node", nulls_last=True)
        .group_by(*_CELL, "role", "type", "path", "variant", "reason", maintain_order=True)
        .agg(pl.first("file", "line"), pl.col("node").drop_nulls().first(), *_totals())
        .sort(pl.col("reason").is_null(), "row", "column", maintain_order=True)
    )


def _kernels(ran: pl.DataFrame) -> pl.DataFrame:
    return (
        ran.group_by(*_CELL, "stage", "kernel")
        .agg(_listed("type"), pl.max("registers"), pl.sum("launches", "gpu_ns"))
        .with_columns(mean_ns=pl.col("gpu_ns") / pl.col("launches"))
        .sort("gpu_ns", "row", "column", "kernel", descending=[True, False, False, False])
    )
