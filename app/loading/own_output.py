"""Tells a run's own output from the notes, excerpts and copies that lie beside it."""

import re
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from moetrace.parsers.inputs import Input, Reading
from moetrace.parsers.log import likeness
from moetrace.parsers.log.reader import Log

_COMPRESSED = r"(?:\.(?:gz|xz|zst|bz2))?"
_ROTATED = rf"(?:\.[0-9]+|-[0-9]{{8}})?{_COMPRESSED}$"
_OWN_NAME = re.compile(rf"(?:recorded-)*(?:stderr|stdout|probe|command)(?:\.log|\.txt|\.jsonl)?{_ROTATED}")
_STREAM_SUFFIX = re.compile(rf"(?:[._-](?:std)?(?:out|err))?(?:\.log)?{_ROTATED}")
_PROSE_NAME = re.compile(r"(?i)notes?\b|readme|todo|\.(?:md|rst|org|html?|ipynb|py|sh|ps1|bat)$")

_Kept = Sequence[tuple[Input, Log]]


def chosen(outputs: Sequence[tuple[Input, Reading]], trace: Reading | None) -> tuple[list[Reading], list[str]]:
    """What is left of `outputs`, in their order, and the names of those that were skipped and are no plain copy."""
    logs: list[tuple[Input, Log]] = []
    left: dict[str, Reading] = {}
    skipped = []
    for item, reading in sorted(outputs, key=_precedence):
        log = reading.log
        if item.in_folder and any(_has_tables_of(other, reading) for other in left.values()):
            reading = replace(reading, frames={})
        is_copy = log and any(likeness.is_copy(log, other) for _, other in logs)
        if log and not is_copy and _is_own(item, log, logs, trace):
            logs.append((item, log))
        else:
            loses_something = (log and log.marks.height) or (reading.kind and not reading.frames)
            if loses_something and not is_copy:
                skipped.append(item.name)
            reading = replace(reading, log=None, kind="table")
        if reading.log or reading.frames:
            left[item.name] = reading
    return [left[item.name] for item, _ in outputs if item.name in left], sorted(skipped)


def _precedence(output: tuple[Input, Reading]) -> tuple[bool, bool, bool, bool, int]:
    item, log = output[0], output[1].log
    rows = sum(frame.height for frame in output[1].frames.values() if isinstance(frame, pl.DataFrame))
    starts_a_run, size = (likeness.starts_a_run(log), likeness.size(log)) if log else (False, 0)
    return item.in_folder, not _has_own_name(item), _is_prose(item), not starts_a_run, -size - rows


def _is_own(item: Input, log: Log, kept: _Kept, trace: Reading | None) -> bool:
    """A rotated log's parts, and its two streams, are one log."""
    if any(log.marks.height and log.repeats(other) for _, other in kept):
        return False
    beside = [found for found in kept if found[0].path.parent == item.path.parent]
    starts_a_run, is_part = likeness.starts_a_run(log), any(_stem(item) == _stem(other) for other, _ in beside)
    may_be_excerpt = item.in_folder if starts_a_run else not is_part
    if may_be_excerpt and any(likeness.is_excerpt(log, other) for _, other in kept):
        return False
    if is_part or not item.in_folder or _has_own_name(item):
        return True
    if _is_prose(item):
        return not beside and not trace
    if not beside:
        in_trace = trace.output.get("stderr") if trace else None
        return starts_a_run or not (in_trace and in_trace.log) or ".log" in item.name or not likeness.is_stderr(log)
    if starts_a_run:
        return not any(_has_own_name(other) and likeness.is_stderr(its_log) for other, its_log in beside)
    is_stream = likeness.is_stderr if likeness.is_stderr(log) else likeness.is_stdout
    return is_stream(log) and not any(is_stream(other) for _, other in beside)


def _has_tables_of(other: Reading, reading: Reading) -> bool:
    return _table_rows(reading) <= _table_rows(other)


def _table_rows(reading: Reading) -> set[str]:
    """Only the measured numbers, since a quotation may lack the lines that name the build."""
    frames = (frame for name, frame in reading.frames.items() if name != "tables" and isinstance(frame, pl.DataFrame))
    return {repr(row) for frame in frames for row in frame.select(pl.col(pl.Float64)).iter_rows()} or set(
        reading.frames
    )


def _has_own_name(item: Input) -> bool:
    return bool(_OWN_NAME.fullmatch(item.path.name))


def _is_prose(item: Input) -> bool:
    return bool(_PROSE_NAME.search(item.path.name))


def _stem(item: Input) -> str:
    return _STREAM_SUFFIX.sub("", item.path.name, count=1)
