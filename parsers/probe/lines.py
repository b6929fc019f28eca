"""Splits the probe's lines by event, into typed fields. Fields and events that a later probe adds are passed over."""

import re
from collections.abc import Mapping

import polars as pl

from moetrace.parsers.log.telemetry import CUT_OR_SPLIT

TAG = "[moetrace-probe]"
VERSION = 1
MARKERS = (TAG,)
SIGNS = re.escape(TAG) + " v=[0-9]+ event="

# A line that was cut has no semicolon, or runs into the next one's tag.
_LINE = re.escape(TAG) + r" v=(?<version>[0-9]{1,9}) event=(?<event>[a-z_]+)(?<fields> [^;\[]*);"


def sort_lines(lines: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The lines that can be read, with `event` and `fields`, and the others, with `cause`."""
    lines = lines.select("file", "line", pl.col("text").str.extract_groups(_LINE).struct.unnest())
    known = pl.col("version").eq_missing(str(VERSION))
    cause = pl.when(pl.col("version").is_null()).then(pl.lit(CUT_OR_SPLIT)).otherwise(pl.lit("from a newer moetrace"))
    return lines.filter(known), lines.filter(~known).select("file", "line", cause=cause)


def of_event(lines: pl.DataFrame, event: str, fields: Mapping[str, pl.DataType]) -> pl.DataFrame:
    return lines.filter(event=event).select("file", "line", *(_field(name, dtype) for name, dtype in fields.items()))


def _field(name: str, dtype: pl.DataType) -> pl.Expr:
    text = pl.col("fields").str.extract(f" {name}=([^ ]*)").alias(name)
    return text == "1" if dtype == pl.Boolean else text.cast(dtype, strict=False)
