"""The copies in the reports of `nsys stats`, and the reports that list them beside kernels."""

import re
from collections.abc import Iterator, Mapping

import polars as pl

from moetrace.parsers.tables.numbers import Numbers
from moetrace.parsers.tables.records import Record, Row, Table

COPY = re.compile(r"\[CUDA (?:mem|Unified)", re.IGNORECASE)
CATEGORY = re.compile(r"(CUDA_KERNEL|CUDA_API|MEMORY_OPER)\s+")

_FRAMES = {"CUDA_KERNEL": "kernel_summary", "CUDA_API": "api_summary", "MEMORY_OPER": "copy_summary"}
_BYTES_PER = {"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_SIZE_KEY = re.compile(rf"(?:total|bytes)_({'|'.join(_BYTES_PER)})")
_SHARE_ROUNDING = 0.0005


def size_of(record: Record, numbers: Numbers) -> Row:
    for key, cell in record.fields.items():
        if (unit := _SIZE_KEY.fullmatch(key)) and (value := numbers.optional(cell, record.line)) is not None:
            return {"bytes": round(numbers.real(value * _BYTES_PER[unit[1]], record.line))}
    return {}


def by_category(table: Table) -> Iterator[Table]:
    """Splits a report such as `cuda_gpu_sum`. Each part's shares become those of a report of its own.

    What a partial report lacks may belong to any part.
    """
    listed_ns, listed = (sum(row[key] or 0 for row in table.rows) for key in ("total_ns", "share"))
    whole = not listed or listed >= 1 - _SHARE_ROUNDING * (len(table.rows) + 1)
    missing_ns = 0 if whole else listed_ns * (1 / listed - 1)
    unread = table.unread_lines
    for category, frame in _FRAMES.items():
        if rows := [row for row in table.rows if row.get("category") == category]:
            part_ns = sum(row["total_ns"] for row in rows) + missing_ns or 1
            rows = [row | {"share": row["total_ns"] / part_ns, "mixed": True} for row in rows]
            yield Table(table.tool, frame, table.line, rows, unread)
            unread = []


def without_repeats(frames: Mapping[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    """The summaries of a capture. What a mixed report lists counts only if no report of its own does, and once."""
    mixed, first = pl.col("mixed").fill_null(False), pl.struct("total_ns", "calls").is_first_distinct()
    has_own = (~mixed & pl.col("total_ns").is_not_null()).any()
    return {name: frames[name].filter(~mixed | (first & ~has_own)) for name in _FRAMES.values() if name in frames}
