"""Holds the supplied output against the copies in a report, which it replaces."""

from collections.abc import Mapping, Sequence

import polars as pl

from moetrace.parsers.inputs import Reading
from moetrace.parsers.log import likeness, messages
from moetrace.parsers.log.reader import Log


def not_replaced(copies: Mapping[str, Reading], supplied: Sequence[Reading]) -> list[Reading]:
    logs = [reading.log for reading in supplied if reading.log]
    replaced = {
        "stderr": any(map(likeness.is_stderr, logs)),
        "stdout": any(reading.frames for reading in supplied) or any(map(likeness.is_stdout, logs)),
    }
    return [
        copy
        for stream, copy in copies.items()
        if copy.kind and not replaced[stream]
        if not (copy.log and any(likeness.is_copy(copy.log, log) or likeness.is_excerpt(copy.log, log) for log in logs))
    ]


def disagreement(copies: Mapping[str, Reading], supplied: Sequence[Reading]) -> tuple[str, str] | None:
    """The code of a note, and the log that it is about. Either text may be a part of the other."""
    logs, own = (_stderr(side) for side in (supplied, [copies["stderr"]] if "stderr" in copies else []))
    if not logs or not own:
        return None
    has_telemetry, report_has = (any(log.marks.height for log in side) for side in (logs, own))
    times, report_times = _times(logs), _times(own)
    ran_silently = not report_has and bool(report_times)
    if (times and report_times and not times & report_times) or (has_telemetry and ran_silently):
        return "other_stderr", logs[0].file
    return ("report_has_telemetry", logs[0].file) if report_has and not has_telemetry else None


def _stderr(readings: Sequence[Reading]) -> list[Log]:
    return [reading.log for reading in readings if reading.log and likeness.is_stderr(reading.log)]


def _times(logs: Sequence[Log]) -> set[float]:
    """No two runs take the same time."""
    lines = pl.concat(log.others for log in logs).filter(pl.col("text").str.contains(" time ", literal=True))
    return set(messages.timings(lines).filter(pl.col("time_ms") > 0)["time_ms"])
