"""Holds a supplied log against the copy of stderr in a report, which it replaces."""

from collections.abc import Mapping, Sequence

import polars as pl

from moetrace.loading import text_inputs
from moetrace.parsers.log import messages
from moetrace.parsers.log.reader import Log


def disagreement(streams: Mapping[str, bytes], supplied: Sequence[text_inputs.Text]) -> tuple[str, str] | None:
    """The code of a note, and the log that it is about. Either text may be a part of the other."""
    logs = [read.log for read in supplied if read.is_stderr]
    if not logs or "stderr" not in streams:
        return None
    own = [read.log for read in text_inputs.read_streams({"stderr": streams["stderr"]}, "", []) if read.is_stderr]
    if not own:
        return None
    has_telemetry, report_has = (any(log.marks.height for log in side) for side in (logs, own))
    times, report_times = _times(logs), _times(own)
    ran_silently = not report_has and bool(report_times)
    if (times and report_times and not times & report_times) or (has_telemetry and ran_silently):
        return "other_stderr", logs[0].file
    return ("report_has_telemetry", logs[0].file) if report_has and not has_telemetry else None


def _times(logs: Sequence[Log]) -> set[float]:
    """No two runs take the same time."""
    lines = pl.concat(log.others for log in logs).filter(pl.col("text").str.contains(" time ", literal=True))
    return set(messages.parse(lines)["timings"].filter(pl.col("time_ms") > 0)["time_ms"])
