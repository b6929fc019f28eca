"""Finds JSON objects in a text: one a line, or in an array, which an interrupted run leaves open."""

import json
import re

from moetrace.parsers.tables.records import Record

_OBJECT_START = re.compile(r'\{\s*"')
_STRING_OR_BRACE = re.compile(r'(?<=: )"[^"\n]*"|[{}]')  # a brace inside a string value is not one
_LONGEST_RECORD = 1 << 20


def find_records(text: str, mark: str) -> tuple[list[Record], list[int]]:
    """The objects that hold the key `mark`, and the lines of those that start but cannot be read."""
    decoder = json.JSONDecoder()
    records, unread = [], []
    line, counted, position = 1, 0, 0
    while (found := text.find(f'"{mark}"', position)) >= 0:
        start = _enclosing_brace(text, max(position, found - _LONGEST_RECORD), found)
        position = found + 1
        if start < 0 or not _OBJECT_START.match(text, start):
            continue
        line += text.count("\n", counted, start)
        counted = start
        try:
            # A slice, because the error for a cut record counts the lines of all that it was given.
            next_mark = text.find(f'"{mark}"', found + 1)
            fields, length = decoder.raw_decode(text[start : next_mark if next_mark >= 0 else start + _LONGEST_RECORD])
        except (ValueError, RecursionError):
            unread.append(line)
            continue
        if mark in fields:
            records.append(Record(line, fields))
            position = start + length
    return records, unread


def _enclosing_brace(text: str, earliest: int, key: int) -> int:
    """Where the object that holds the key starts, past any objects nested in it before the key; -1 if nowhere."""
    opened = []
    for token in _STRING_OR_BRACE.finditer(text, earliest, key):
        if token[0] == "{":
            opened.append(token.start())
        elif token[0] == "}" and opened:
            opened.pop()
    return opened[-1] if opened else -1
