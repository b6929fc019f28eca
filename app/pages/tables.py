"""A frame as the cells of a table for people: times with units, shares in percent, no empty columns."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from moetrace.analyses.wording import duration, percent
from moetrace.render.shown_text import PLACE, shortened

_LONGEST_CELL = 400
_MOMENTS = ("start_ns", "end_ns")
_SHARES = ("share", "_rate", "occupancy", "load")
_IDENTIFIERS = ("id", "pid", "tid", "line", "step")


@dataclass(frozen=True)
class Cells:
    headers: list[str]
    numeric: list[bool]
    rows: list[list[str]]
    left_out: int


def cells(frame: pl.DataFrame, most_rows: int) -> Cells:
    shown = frame.head(most_rows)
    if {"file", "line"} <= set(shown.columns):
        shown = shown.with_columns(line=PLACE).drop("file")
    columns = [column for column in shown if column.count()]
    return Cells(
        [_header(column.name) for column in columns],
        [column.dtype.is_numeric() for column in columns],
        [[_spelled(column.name, row[column.name]) for column in columns] for row in shown.iter_rows(named=True)],
        frame.height - shown.height,
    )


def _is_duration(name: str) -> bool:
    return name.endswith("_ns") and name not in _MOMENTS


def _header(name: str) -> str:
    if not _is_duration(name):
        return name
    return name.removesuffix("_ns") + " time" * (name not in ("time_ns", "duration_ns", "difference_ns"))


def _spelled(name: str, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return shortened(", ".join(_spelled(name, item) for item in value), _LONGEST_CELL)
    if not isinstance(value, int | float) or name.endswith(_IDENTIFIERS):
        return shortened(str(value), _LONGEST_CELL)
    if _is_duration(name):
        return duration(value)
    if name.endswith(_SHARES):
        return percent(value)
    if isinstance(value, int) or abs(value) >= 1000:
        return f"{value:,.0f}"
    return f"{value:.3f}" if abs(value) >= 0.1 else f"{value:.3g}"
