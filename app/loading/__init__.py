"""Reads the inputs of one capture into its frames."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from moetrace.analyses.executions import assemble
from moetrace.analyses.frames import SCHEMAS, FrameSource
from moetrace.loading import exports, text_inputs
from moetrace.loading.capture import Capture
from moetrace.loading.inputs import TRACE_KINDS, Input, find, plain_copy, recorded_settings
from moetrace.loading.report_stderr import disagreement
from moetrace.loading.text_inputs import Text
from moetrace.parsers.line_readers import merged
from moetrace.parsers.log.reader import Log, other_frames
from moetrace.parsers.nsys import launch, program, trace
from moetrace.parsers.nsys.identifiers import Strings
from moetrace.parsers.nsys.tables import ParquetTables, SqliteTables, Tables
from moetrace.parsers.schemas import conform
from moetrace.progress import report
from moetrace.rules.environment import affects_dispatch
from moetrace.rules.errors import InputError, MoetraceError

Frames = dict[str, pl.DataFrame]
Source = Capture | str | os.PathLike[str]


def load(
    *inputs: str | os.PathLike[str], env: Mapping[str, str] | None = None, nsys: str | os.PathLike[str] | None = None
) -> Capture:
    """Reads a log, a trace, benchmark tables or all of them, as files, folders or `-`, or reopens an export.

    `env` states variables that the run had and the input does not hold. `nsys` is the program that exports a report.
    """
    if not inputs:
        raise MoetraceError("name at least one input")
    stated = _settings(env or {}, "option")
    with TemporaryDirectory(prefix="moetrace-") as scratch:
        found = find(inputs, Path(scratch))
        if export := next((item for item in found if item.kind == "export"), None):
            if len(found) > 1:
                raise InputError(export.shown, "an export is a whole capture; give it alone")
            frames = exports.read(export.path)
            return Capture(frames | {"settings": pl.concat([Capture(frames).settings, stated])})
        return Capture(_read(found, stated, Path(scratch), Path(nsys) if nsys else None))


def captured(source: Source) -> Capture:
    return source if isinstance(source, Capture) else load(source)


def _read(found: Sequence[Input], stated: pl.DataFrame, scratch: Path, nsys: Path | None) -> dict[str, FrameSource]:
    traces = [item for item in found if item.kind in TRACE_KINDS]
    if len(traces) > 1:
        cause = f"a capture has one trace, and {traces[0].shown} is another; for several, use compare or survey"
        raise InputError(traces[1].shown, cause)
    parts: list[Frames] = []
    if traces:
        export = _open_trace(traces[0], scratch, nsys)
        strings = Strings(export)
        finish_trace = trace.start_reading(export, strings)
    texts = [read for item in found if item.kind == "text" and (read := _of_file(item))]
    recorded = next((recorded_settings(item) for item in found if item.kind == "recording"), None)
    if traces:
        streams = launch.streams(export, strings)
        if note := disagreement(streams, texts):
            parts.append({"notes": _rows("notes", code=[note[0]], file=note[1])})
        texts += text_inputs.read_streams(streams, traces[0].name, texts)
        in_report = launch.settings(export)
        recorded = recorded if in_report is None else (recorded or {}) | in_report
        report(f"Reading {traces[0].name}")
        parts += [finish_trace(), {"sources": _rows("sources", file=[traces[0].name], kind="trace")}]
    if recorded is not None:
        parts.append({"settings": _settings(recorded, "report"), "facts": _rows("facts", name=["environment_known"])})
    logs = _without_copies([read.log for read in texts if read.log.recognised])
    parts += [*map(_of_text, texts), other_frames(logs) if logs else {}, {"settings": stated}]
    frames = merged(parts)
    if "devices" in frames:  # the trace's row knows more than the banner's
        frames["devices"] = frames["devices"].unique("device" if traces else None, keep="first", maintain_order=True)
    report("Finding the executions")
    return frames | assemble(logs, frames) | {"events": partial(_events, logs)}


def _open_trace(item: Input, scratch: Path, nsys: Path | None) -> Tables:
    if item.kind == "parquet":
        return ParquetTables(item.path, item.shown)
    path = plain_copy(item, scratch, partial(report, f"Decompressing {item.name}"))
    if item.kind == "report":
        report(f"Exporting {item.name} with nsys")
        path = program.exported(path, nsys, item.shown, stands_for=item.path)
    return SqliteTables(path, item.shown)


def _of_file(item: Input) -> Text | None:
    read = text_inputs.read_file(item.path, item.name, item.shown)
    if not (read.recognised or item.in_folder):
        raise InputError(item.shown, text_inputs.FOREIGN)
    return read if read.recognised else None


def _without_copies(logs: Sequence[Log]) -> list[Log]:
    """The same telemetry twice, such as a log beside its compressed copy, counts once."""
    kept: list[Log] = []
    for log in logs:
        if not any(log.marks.height and log.repeats(other) for other in kept):
            kept.append(log)
    return kept


def _of_text(read: Text) -> Frames:
    log = read.log
    cut = _rows("notes", code=["cut_log"], file=log.file)
    source = _rows("sources", file=[log.file], kind="log" if log.recognised else "table")
    return read.tables | {"sources": source, "unread_lines": log.unread, "notes": cut if log.cut else cut.clear()}


def _events(logs: Sequence[Log]) -> pl.DataFrame:
    return pl.concat([SCHEMAS["events"].to_frame(), *(log.events() for log in logs)])


def _settings(values: Mapping[str, str], source: str) -> pl.DataFrame:
    kept = {
        name: value
        for name, value in values.items()
        if affects_dispatch(name) or (source == "report" and name.startswith("--"))
    }
    texts = ([os.fsencode(word).decode(errors="replace") for word in words] for words in (kept, kept.values()))
    return _rows("settings", name=next(texts), value=next(texts), source=[source] * len(kept))


def _rows(frame: str, **columns: object) -> pl.DataFrame:
    return conform(pl.DataFrame(columns), SCHEMAS[frame])
