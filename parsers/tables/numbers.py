"""Numbers as a locale or a spreadsheet spells them."""

import re
from collections.abc import Iterable

from moetrace.rules.errors import InputError

_LARGEST = 2.0**62
_GROUPING = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f\u2009](?=\d{3}(?!\d))")
_NUMBER = re.compile(r"[+-]?[0-9.,]*[0-9][0-9.,]*(?:[eE][+-]?[0-9]+)?")
_AMBIGUOUS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_OTHER_MARK = {".": ",", ",": "."}


def _bare(cell: str) -> str:
    return _GROUPING.sub("", cell.strip().lstrip("'").rstrip("% \u00a0"))


def _evident_decimal_mark(number: str) -> str | None:
    """None for `1234`, and for `1.234` and `1,234`, which read either way."""
    marks = re.findall("[.,]", number)
    if not marks or _AMBIGUOUS.fullmatch(number):
        return None
    last: str = marks[-1]
    return _OTHER_MARK[last] if marks.count(last) > 1 else last


class Numbers:
    """Reads the numbers of one table. Its clear cells settle what `1,234` means in the others."""

    def __init__(self, file: str, cells: Iterable[object] = (), *, printed_mark: str | None = ".") -> None:
        """`printed_mark` is the program's own decimal mark, or None for a table that a spreadsheet saved."""
        numbers = (_bare(part) for cell in cells if isinstance(cell, str) for part in cell.split("±"))
        self._marks = {_evident_decimal_mark(text) for text in numbers if _NUMBER.fullmatch(text)} - {None}
        self._printed_mark = printed_mark
        self._file = file

    def real(self, cell: object, line: int) -> float:
        """Raises ValueError for a cell that holds no finite, non-negative number."""
        if isinstance(cell, bool) or not isinstance(cell, str | int | float):
            raise ValueError(cell)
        value = self._spelled(_bare(cell), line) if isinstance(cell, str) else cell
        if not 0 <= value < _LARGEST:
            raise ValueError(cell)
        return float(value)

    def positive(self, cell: object, line: int) -> float:
        value = self.real(cell, line)
        if value < 1 / _LARGEST:
            raise ValueError(cell)
        return value

    def whole(self, cell: object, line: int) -> int:
        value = self.real(cell, line)
        if not value.is_integer():
            raise ValueError(cell)
        return int(value)

    def optional(self, cell: object, line: int) -> float | None:
        try:
            return self.real(cell, line)
        except ValueError:
            return None

    def _spelled(self, text: str, line: int) -> float:
        if not _NUMBER.fullmatch(text):
            raise ValueError(text)
        mark = self._table_mark(text, line) if _AMBIGUOUS.fullmatch(text) else _evident_decimal_mark(text) or "."
        return float(text.replace(_OTHER_MARK[mark], "").replace(mark, "."))

    def _table_mark(self, text: str, line: int) -> str:
        marks = self._marks or ({self._printed_mark} if "." in text else set())
        if len(marks) == 1 and (mark := next(iter(marks))):
            return mark
        raise InputError(
            self._file,
            f"line {line}: {text} may hold a decimal mark or a thousands separator, and the rest of the table does "
            "not tell which. Save it with a decimal point and no thousands separators",
        )
