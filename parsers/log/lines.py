"""Sorts a chunk of a log into telemetry and other lines, whatever wraps or precedes them."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from moetrace.parsers.log import json_lines, wrappers
from moetrace.parsers.log.telemetry import END_OF_QUOTATION, PER_LINE_KEYS, TAG


@dataclass(frozen=True)
class Chunk:
    """Line numbers count from 1 within the chunk.

    `telemetry` has `line`, `body` (the text after the tag) and the keys that differ on every line. Taking those
    off leaves few distinct bodies, so that each is parsed once.
    """

    lines: int
    telemetry: pl.DataFrame
    others: pl.DataFrame
    last_line: str


def sort_lines(text: str, bodies: pl.Categories, markers: Sequence[str]) -> Chunk:
    """Of the lines without the tag, only those that hold one of `markers` are kept."""
    frame = wrappers.log_lines(text)
    if "{" in text and "moetrace" in text:
        frame = frame.with_columns(json_lines.as_text(frame["text"]))
    lines = frame["text"]
    tagged = lines.str.contains(TAG, literal=True)
    telemetry = _split_off_keys(_after_tag(frame.filter(tagged)))
    others = frame.filter(~tagged).filter(pl.col("text").str.contains_any(list(markers)))
    return Chunk(
        frame["line"][-1],
        telemetry.with_columns(pl.col("body").cast(pl.Categorical(bodies))),
        others.with_columns(text=wrappers.cleaned(others["text"])),
        lines[-1],
    )


def _after_tag(tagged: pl.DataFrame) -> pl.DataFrame:
    text = tagged["text"]
    unprefixed = text.str.starts_with(TAG).all()
    body = text if unprefixed else text.str.splitn(TAG, 2).struct.field("field_1")
    if _sample(body).str.contains('"', literal=True).any():  # what a logger puts after the quotation differs each time
        body = body.str.replace(rf"(=[A-Za-z0-9_]+)(?:{END_OF_QUOTATION})", "$1")
    return tagged.select("line", body=body)


def _sample(bodies: pl.Series) -> pl.Series:
    """What a sample misses is still read, only more slowly."""
    return bodies.gather_every(len(bodies) // 64 + 1)


def _split_off_keys(telemetry: pl.DataFrame) -> pl.DataFrame:
    for key in PER_LINE_KEYS:
        body = telemetry["body"]
        if _sample(body).str.contains(f" {key}=", literal=True).any():
            head, tail = body.str.splitn(f" {key}=", 2).struct.unnest().get_columns()
            value = tail.cast(pl.Int64, strict=False)
            telemetry = telemetry.with_columns(head.zip_with(value.is_not_null(), body).alias("body"), value.alias(key))
    return telemetry
