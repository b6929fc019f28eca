"""Puts neighbouring widths or layers under one label, where there are too many to draw each."""

import polars as pl

from moetrace.rules.cuda.grouped import MAX_WIDTH

UNKNOWN = "unknown"
_MOST_WIDTHS = 14


def with_width_band(rows: pl.DataFrame, exact_up_to: int = MAX_WIDTH) -> pl.DataFrame:
    """Adds the label `widths` and its position `column`. Among many, a band reaches up to the next power of two."""
    width = pl.col("width")
    band = width
    if rows["width"].n_unique() > _MOST_WIDTHS:
        doubling = (width.cast(pl.Float64) - 0.5).log(2).ceil().cast(pl.Int64)
        band = pl.when(width <= exact_up_to).then(width).otherwise(exact_up_to + 1 + doubling)
    banded = rows.with_columns(column=band.rank("dense").cast(pl.Int64) - 1)
    return banded.with_columns(
        pl.col("column").fill_null(pl.col("column").max().fill_null(-1) + 1),
        widths=span(width).over("column").fill_null(UNKNOWN),
    )


def span(values: pl.Expr) -> pl.Expr:
    """Such as "4" or "17-32"."""
    low, high = values.min(), values.max()
    return pl.when(low == high).then(low.cast(pl.String)).otherwise(pl.format("{}-{}", low, high))
