"""The expert cache's lines, with the load, timing and crash lines that give them meaning."""

from moetrace.parsers.cache_log.frames import parse
from moetrace.parsers.cache_log.schemas import SCHEMAS
from moetrace.parsers.cache_log.shapes import MARKERS, SIGNS

__all__ = ["MARKERS", "SCHEMAS", "SIGNS", "parse"]
