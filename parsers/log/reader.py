"""Reads a log of any size into its telemetry and the other lines that matter."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import polars as pl

from moetrace.parsers import cache_log
from moetrace.parsers.log import json_lines, messages, telemetry
from moetrace.parsers.log.lines import PER_LINE_KEYS, TAG, Chunk, sort_lines
from moetrace.parsers.schemas import SCHEMAS, conform

_MARKERS = (*messages.MARKERS, *cache_log.MARKERS)
_WORKERS = 2


@dataclass(frozen=True)
class Log:
    """A log's telemetry is kept as `marks` (line, kind, and id and step where printed) and the few distinct `kinds`.

    `kind` is a row number of `kinds`.
    """

    file: str
    marks: pl.DataFrame
    kinds: pl.DataFrame
    unread: pl.DataFrame
    others: pl.DataFrame
    recognised: bool
    cut: bool

    def events(self) -> pl.DataFrame:
        rows = self.kinds[self.marks["kind"]].with_columns(*self.marks.drop("kind"), file=pl.lit(self.file))
        return conform(rows, SCHEMAS["events"])

    def repeats(self, other: "Log") -> bool:
        return self.kinds.equals(other.kinds) and self.marks["kind"].equals(other.marks["kind"])


def read_log(chunks: Iterator[str], file: str) -> Log:
    """Each of `chunks` but the last ends with a line break."""
    bodies = pl.Categories.random()
    tagged, others = [], []
    lines_before, has_signs, last_line = 0, False, ""
    for text, chunk in _sorted_chunks(chunks, bodies):
        has_signs = has_signs or (not lines_before and has_log_signs(text[: 1 << 20]))
        renumbered = pl.col("line").cast(pl.Int64) + lines_before
        tagged.append(chunk.telemetry.with_columns(renumbered))
        others.append(chunk.others.select(file=pl.lit(file), line=renumbered, text="text"))
        lines_before += chunk.lines
        last_line = "" if text.endswith("\n") else chunk.last_line.strip()
    marks, kinds, unread = _parsed(pl.concat(tagged, how="diagonal", rechunk=True), file)
    cut = bool(last_line) and (lines_before in unread["line"] or (len(last_line) > 1 and TAG.startswith(last_line)))
    kept = pl.concat(others)
    recognised = has_signs or not (marks.is_empty() and unread.is_empty())
    return Log(file, marks, kinds, unread, kept, recognised or kept["text"].str.contains(messages.LOG_SIGNS).any(), cut)


def has_log_signs(text: str) -> bool:
    return pl.Series([text]).str.contains(f"{messages.LOG_SIGNS}|{json_lines.MARKER}").any()


def other_frames(logs: Sequence[Log]) -> dict[str, pl.DataFrame]:
    """The frames of everything but the telemetry."""
    lines = pl.concat(log.others for log in logs)
    frames = messages.parse(_holding(lines, messages.MARKERS))
    return frames | cache_log.parse(_holding(lines, cache_log.MARKERS))


def _holding(lines: pl.DataFrame, markers: Sequence[str]) -> pl.DataFrame:
    return lines.filter(pl.col("text").str.contains_any(list(markers)))


def _sorted_chunks(texts: Iterable[str], bodies: pl.Categories) -> Iterator[tuple[str, Chunk]]:
    """In order, with a few chunks in work at a time; at least one chunk."""
    pending: deque[tuple[str, Future[Chunk]]] = deque()
    with ThreadPoolExecutor(_WORKERS) as pool:
        for text in texts:
            pending.append((text, pool.submit(sort_lines, text, bodies, _MARKERS)))
            if len(pending) > _WORKERS:
                done, chunk = pending.popleft()
                yield done, chunk.result()
        if not pending:
            yield "\n", sort_lines("\n", bodies, _MARKERS)
        yield from ((text, chunk.result()) for text, chunk in pending)


def _parsed(tagged: pl.DataFrame, file: str) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    distinct = tagged["body"].unique(maintain_order=True)
    parsed = telemetry.parse(distinct.cast(pl.String))
    parsed = parsed.with_columns(body=distinct.to_physical().gather(parsed["body"]))
    tagged = tagged.with_columns(pl.col("body").to_physical())

    # Bodies that differ only in spacing or wrapping are one kind.
    fields = [field for field in ("name", *telemetry.FIELDS, "extra") if field not in PER_LINE_KEYS]
    readable = parsed.filter(pl.col("cause").is_null())
    kinds = readable.select(fields).unique(maintain_order=True)
    kind_of_body = readable.join(kinds.with_row_index("kind"), on=fields, nulls_equal=True, maintain_order="left")
    inside_body = [key for key in PER_LINE_KEYS if kind_of_body[key].count()]
    marks = _looked_up(tagged, kind_of_body.select("body", "kind", *inside_body))
    for key in inside_body:
        if f"{key}_right" in marks:
            marks = marks.with_columns(pl.coalesce(key, f"{key}_right")).drop(f"{key}_right")
    unread = _looked_up(tagged.select("line", "body"), parsed.select("body", "cause").drop_nulls())
    return marks, kinds, conform(unread.with_columns(file=pl.lit(file)), SCHEMAS["unread_lines"])


def _looked_up(tagged: pl.DataFrame, by_body: pl.DataFrame) -> pl.DataFrame:
    if by_body.is_empty():
        tagged = tagged.clear()
    elif by_body["body"].is_unique().all():  # no line holds two tags, so an index does the work of a join
        rows = pl.repeat(None, tagged.select(pl.max("body")).item() + 1, dtype=pl.UInt32, eager=True)
        found = rows.scatter(by_body["body"], pl.int_range(by_body.height, eager=True)).gather(tagged["body"])
        if found.has_nulls():
            tagged, found = tagged.filter(found.is_not_null()), found.drop_nulls()
        added = by_body.drop("body").rename(lambda name: f"{name}_right" if name in tagged else name)
        return tagged.drop("body").hstack(added[found])
    return tagged.join(by_body, on="body", maintain_order="left_right").drop("body")
