"""A capture's timeline in the Trace Event Format, which Perfetto opens."""

import os
from collections.abc import Iterator
from pathlib import Path

import polars as pl
from xopen import xopen

from moetrace.analyses.views.pass_spans import FIGURES, pass_spans
from moetrace.analyses.views.timeline import DECISION, spans, with_tracks
from moetrace.loading.capture import Capture
from moetrace.progress import report
from moetrace.render.shown_text import ROUTE, with_printable_text
from moetrace.rules.errors import MoetraceError

_ROWS_AT_ONCE = 100_000
_ARGUMENTS = (*DECISION, "step", "stage", "registers", "bytes", *FIGURES)
_KINDS = ("pass", "split", "step", "execution", "kernel", "copy", "graph", "range", "call")


def export_perfetto(capture: Capture, file: str | os.PathLike[str]) -> None:
    """Writes a new JSON file, compressed if its name ends in `.gz`. Kernels are labelled by node, path and reason."""
    path = Path(file)
    timed = pl.concat([spans(capture).collect(), pass_spans(capture)], how="diagonal")
    if timed.is_empty():
        raise MoetraceError("a timeline needs a trace or the probe's times, which `moetrace record` gives")
    rows = _numbered(with_printable_text(with_tracks(timed)))
    try:
        stored = path.open("xb")
    except FileExistsError:
        raise MoetraceError(f"{path} exists; name a new file") from None
    try:
        with stored, xopen(stored, "wb", format="gz" if path.suffix == ".gz" else None, threads=0) as out:
            out.write(b'{"displayTimeUnit":"ns","traceEvents":[\n')
            for number, events in enumerate(_events(rows)):
                out.write(b",\n" * bool(number) + events.str.join(",\n").item().encode())
            out.write(b"\n]}\n")
    except BaseException:
        path.unlink()
        raise


def _numbered(rows: pl.DataFrame) -> pl.DataFrame:
    """Each GPU of a process, and its host side, is a process to Perfetto; each track is a thread."""
    order = pl.col("kind").replace_strict(_KINDS, range(len(_KINDS))).min().over("pid", "device", "lane")
    process = pl.struct("pid", pl.col("device").is_null().alias("host"), "device")
    return rows.with_columns(process=process.rank("dense"), order=order).with_columns(
        thread=pl.struct("process", "order", "lane", "track").rank("dense") + pl.max("process")
    )


def _events(rows: pl.DataFrame) -> Iterator[pl.Series]:
    side = pl.format("GPU {}", "device").fill_null("host")
    process = pl.concat_str(side, pl.format("(process {})", "pid"), separator=" ", ignore_nulls=True)
    lane = pl.when(pl.col("track") > 0).then(pl.format("{}, overlapping", "lane")).otherwise("lane")
    lane = pl.format("{} #", lane)  # Perfetto appends the track's number
    for scope, name in (("process", process), ("thread", lane)):
        named = rows.unique(scope).sort(scope)
        yield _encoded(named, ph=pl.lit("M"), name=pl.lit(f"{scope}_name"), args=pl.struct(name=name))
    decision = pl.concat_str("node", ROUTE, "reason", separator=" | ", ignore_nulls=True)
    label = (
        pl.when(pl.col("node").is_null())
        .then("name")
        .when(kind="execution")
        .then(decision)
        .otherwise(pl.format("{} | {}", decision, "name"))
    )
    for first in range(0, rows.height, _ROWS_AT_ONCE):
        report("Writing the timeline", first / rows.height)
        events = _encoded(
            rows.slice(first, _ROWS_AT_ONCE),
            ph=pl.lit("X"),
            cat=pl.col("kind"),
            name=label.fill_null("unnamed"),
            ts=(pl.col("start_ns") / 1000).round(3),
            dur=(pl.col("duration_ns") / 1000).round(3),
            args=pl.struct(*_ARGUMENTS),
        )
        # A quote inside a text is escaped, so these patterns match keys only.
        yield events.str.replace_all(r',"\w+":null', "").str.replace(r'\{"node":null,?', "{")


def _encoded(rows: pl.DataFrame, **fields: pl.Expr) -> pl.Series:
    named = (field.alias(name) for name, field in fields.items())
    event = pl.struct(pl.col("process").alias("pid"), pl.col("thread").alias("tid"), *named)
    return rows.select(event.struct.json_encode()).to_series()
