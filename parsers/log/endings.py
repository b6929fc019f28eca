"""Judges a last line that no line break ends. A paste lacks one too, so that alone is no sign of a cut."""

import re

import polars as pl

from moetrace.parsers import line_readers
from moetrace.parsers.log.telemetry import TAG

_LAST_CHARACTERS = 4096
_SHORTEST_SHAPE = 8
_VARYING = str.maketrans("", "", "0123456789 \t\r")
_OPEN_NUMBER = re.compile(r"(?:[1-9]|[0-9.]0)$")  # no whole number goes on after a leading zero
_CUT = re.compile(
    "|".join(
        (
            *(f"{re.escape(TAG[:end])}$" for end in range(2, len(TAG))),
            r'^\{"(?:log|moe|type|__CURSOR).*[^}]$',
            r"\([^()]*$|\[ Prompt[^\]]*$|[=/]$",
            r"(?:size|time) += +[0-9.,]+(?: M| Mi| m| ms / +[0-9]+)?$",  # before its unit
            r"(?:overridd?en to|flash_attn +=) (?!(?:CPU|[A-Za-z]+_Host|[A-Za-z]*[0-9]+|auto|enabled|disabled)$)\w+$",
        )
    )
)


def without_cut_part(others: pl.DataFrame, number: int, last_line: str, start: str) -> tuple[pl.DataFrame, bool]:
    """`others`, less a last number or word that may have lost its end, and whether the log is or may be cut."""
    last, text = others.tail(1).filter(line=number), pl.col("text")
    cut = bool(_CUT.search(last_line[-_LAST_CHARACTERS:])) or _starts_a_longer_line(last_line, start)
    if last.is_empty() or not (cut or _OPEN_NUMBER.search(last_line[-2:])):
        return others, cut
    if not cut:
        read, longer = (line_readers.parse(lines) for lines in (last, last.with_columns(text + "1")))
        if all(frame.equals(longer[name]) for name, frame in read.items()):
            return others, False
    return pl.concat([others.head(-1), last.with_columns(text.str.replace(r"[A-Za-z0-9_.,]+$", ""))]), True


def _starts_a_longer_line(last_line: str, start: str) -> bool:
    """Whether lines of its shape, numbers and blanks aside, always go on. `start` is that of the log."""
    shape = "\n" + last_line.translate(_VARYING)
    if len(shape) <= _SHORTEST_SHAPE:
        return False
    shapes = "\n" + start[: start.rfind("\n") + 1].translate(_VARYING)
    return shape in shapes and f"{shape}\n" not in shapes
