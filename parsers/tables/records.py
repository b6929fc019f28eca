"""What every reader of a table passes around: rows of text in, rows of a frame out."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

Row = dict[str, Any]


@dataclass(frozen=True)
class Record:
    """One row as it was printed, by column key."""

    line: int
    fields: dict[str, Any]


@dataclass
class Table:
    """One table of a file. `rows` go into the frame named `frame`."""

    tool: str
    frame: str
    line: int
    rows: list[Row] = field(default_factory=list)
    unread_lines: list[int] = field(default_factory=list)

    def filled(self, records: Iterable[Record], convert: Callable[[Record], list[Row]]) -> "Table":
        """A record that `convert` turns down, by ValueError or by lacking a field, is counted as unread."""
        for number, record in enumerate(records):
            try:
                self.rows += [{"line": record.line, "record": number, **row} for row in convert(record)]
            except (ValueError, KeyError):
                self.unread_lines.append(record.line)
        return self


def column_key(title: str) -> str:
    """`Total Time (ns)` and `TOTAL_TIME(NS)` both become `total_time_ns`."""
    return re.sub(r"[^a-z0-9%/]+", "_", re.sub("[\u00b5\u03bc]", "u", title.lower())).strip("_")
