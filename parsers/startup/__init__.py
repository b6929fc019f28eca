"""A log's lines on the load of a model and on its requests, one row each."""

from collections.abc import Sequence

import polars as pl

from moetrace.parsers.schemas import conform
from moetrace.parsers.startup.shapes import LOAD, REQUESTS, Shape

__all__ = ["MARKERS", "SCHEMAS", "SIGNS", "parse"]

_SCHEMA = pl.Schema(
    {
        "file": pl.String,
        "line": pl.Int64,
        "kind": pl.String,
        "name": pl.String,
        "text": pl.String,
        "value": pl.Float64,
        "of": pl.Float64,
    }
)
_DAMAGED = 1e15  # no size or count is that large
_SHAPES = {"load_lines": LOAD, "request_lines": REQUESTS}

SCHEMAS = dict.fromkeys(_SHAPES, _SCHEMA)
MARKERS = tuple(dict.fromkeys(shape.marker for shape in LOAD + REQUESTS))
SIGNS = (
    r"no usable GPU found|not compiled with GPU offload|\[ Prompt: +[0-9.,]+ t/s|buffer type overridd?en to "
    r"|offloaded [0-9]+/[0-9]+ layers|draft acceptance (?:rate )?= |eval rate: +[0-9.]+ tokens/s"
    r"|node # *[0-9]+ \([ A-Z_]{4,10}\):"
)


def parse(lines: pl.DataFrame) -> dict[str, pl.DataFrame]:
    numbered = lines.select("file", "line", printed="text").with_row_index("order")
    return {name: _matches(numbered, shapes) for name, shapes in _SHAPES.items()}


def _matches(lines: pl.DataFrame, shapes: Sequence[Shape]) -> pl.DataFrame:
    """Compiling a pattern costs more than a short log takes to read, so only those with a line to try are compiled."""
    printed = pl.col("printed")
    held = lines.select(printed.str.extract_many([shape.marker for shape in shapes], overlapping=True))["printed"]
    present = set(held.explode().drop_nulls().unique())
    found = [
        lines.lazy()
        .filter(printed.str.contains(shape.marker, literal=True))
        .select("order", "file", "line", groups=printed.str.extract_groups(f"(?<whole>{shape.pattern})"))
        .unnest("groups")
        .drop_nulls("whole")
        .with_columns(kind=pl.lit(shape.kind))
        for shape in shapes
        if shape.marker in present
    ]
    if not found:
        return _SCHEMA.to_frame()
    rows = pl.concat(found, how="diagonal").sort("order", maintain_order=True)
    numbers = pl.col("^(value|of)$").str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    figures = pl.col("value", "of")
    return conform(rows.with_columns(numbers).collect(), _SCHEMA).with_columns(
        pl.when(figures < _DAMAGED).then(figures)
    )
