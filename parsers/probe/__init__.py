"""The lines of the probe, the library that `moetrace record --probe` preloads."""

from moetrace.parsers.probe.frames import SCHEMAS, parse
from moetrace.parsers.probe.lines import MARKERS, SIGNS

__all__ = ["MARKERS", "SCHEMAS", "SIGNS", "parse"]
