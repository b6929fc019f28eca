"""Judges a last line that no line break ends. A paste lacks one too, so that alone is no sign of a cut."""

import re

import polars as pl

from moetrace.parsers import line_readers
from moetrace.parsers.log.telemetry import TAG

_LAST_CHARACTERS = 4096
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


def without_cut_part(others: pl.DataFrame, number: int, last_line: str) -> tuple[pl.DataFrame, bool]:
    """`others`, less a last number or word that may have lost its end, and whether the log is or may be cut."""
    last, text = others.tail(1).filter(line=number), pl.col("text")
    cut = bool(_CUT.search(last_line[-_LAST_CHARACTERS:]))
    if last.is_empty() or not (cut or _OPEN_NUMBER.search(last_line[-2:])):
        return others, cut
    if not cut:
        read, longer = (line_readers.parse(lines) for lines in (last, last.with_columns(text + "1")))
        if all(frame.equals(longer[name]) for name, frame in read.items()):
            return others, False
    return pl.concat([others.head(-1), last.with_columns(text.str.replace(r"[A-Za-z0-9_.,]+$", ""))]), True
