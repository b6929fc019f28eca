"""Undoes the folding of a whole log at one width, as Windows PowerShell does to a redirected stderr."""

from typing import NamedTuple

import polars as pl

CLOCK = r"[0-9]+\.[0-9]{2}\.[0-9]{3}\.[0-9]{3}"  # in front of llama.cpp's lines

_POWERSHELL = "NativeCommandError"
_TAGGED = rf"{CLOCK} |moe-[a-z0-9-]+: "
_STARTS = rf"{_TAGGED}|\[dflash|^(?:[a-z]+_[a-z_]+: |At (?:line|[A-Z]):| *\+ |\t| *$)"
_NARROWEST = 60
_LINES_JUDGED = 1000
_FEWEST_FOLDS = 8

_TEXT = pl.col("text")
_LENGTH = _TEXT.str.len_chars()
_NEXT = _TEXT.shift(-1)


class Fold(NamedTuple):
    width: int
    keeps_blanks: bool


def find(lines: pl.DataFrame) -> Fold | None:
    """From the first lines of a log."""
    start = lines.head(_LINES_JUDGED)
    by_powershell = start["text"].str.contains(_POWERSHELL, literal=True).any()
    lengths = start["text"].str.len_chars()
    # PowerShell does not fold stdout, nor count the program's name that it puts in front of the first line.
    width = lengths.filter(lengths.is_duplicated()).max()
    if not isinstance(width, int) or width < _NARROWEST or not (by_powershell or (lengths > width).sum() <= 2):
        return None
    folded = start.filter(_may_go_on(width), _TEXT.str.contains(f"^(?:{_TAGGED})"))
    if not by_powershell and folded.height < _FEWEST_FOLDS:
        return None
    return Fold(width, folded.filter(_shows_fold(width)).height * 2 >= folded.height)


def unfolded(lines: pl.DataFrame, fold: Fold) -> pl.DataFrame:
    """A folded line keeps the number of its start, and its other parts become empty lines."""
    if fold.keeps_blanks:
        goes_on = _may_go_on(fold.width) & _shows_fold(fold.width)
    else:  # any number of blanks may be lost
        goes_on = (fold.width < _LENGTH * 2) & ~_NEXT.str.contains(_STARTS)
    whole = _TEXT.str.join("" if fold.keeps_blanks else " ").over((~pl.col("is_rest")).cum_sum())
    parts = lines.with_columns(is_rest=goes_on.shift().fill_null(False))
    return parts.select("line", text=pl.when("is_rest").then(pl.lit("")).otherwise(whole))


def _may_go_on(width: int) -> pl.Expr:
    next_word_overflows = _LENGTH + _NEXT.str.extract(r"^( *[^ ]*)").str.len_chars() + 1 >= width
    return next_word_overflows & ~_NEXT.str.contains(_STARTS)


def _shows_fold(width: int) -> pl.Expr:
    return _TEXT.str.ends_with(" ") | (width <= _LENGTH)
