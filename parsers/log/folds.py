"""Undoes the folding of a whole log at one width, as Windows PowerShell does to a redirected stderr."""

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


def unfolded(lines: pl.DataFrame) -> pl.DataFrame:
    """A folded line keeps the number of its start, and its other parts become empty lines."""
    start = lines.head(_LINES_JUDGED)
    by_powershell = start["text"].str.contains(_POWERSHELL, literal=True).any()
    lengths = start["text"].str.len_chars()
    # PowerShell does not fold stdout, nor count the program's name that it puts in front of the first line.
    width = lengths.filter(lengths.is_duplicated()).max()
    if not isinstance(width, int) or width < _NARROWEST or not (by_powershell or (lengths > width).sum() <= 2):
        return lines
    next_word_overflows = _LENGTH + _NEXT.str.extract(r"^( *[^ ]*)").str.len_chars() + 1 >= width
    may_go_on = next_word_overflows & ~_NEXT.str.contains(_STARTS)
    shows_fold = _TEXT.str.ends_with(" ") | (width <= _LENGTH)
    evidence = start.filter(may_go_on, _TEXT.str.contains(f"^(?:{_TAGGED})")).select(shows_fold).to_series()
    if not by_powershell and len(evidence) < _FEWEST_FOLDS:
        return lines
    keeps_blanks = evidence.sum() * 2 >= len(evidence)
    lost_blanks = (width < _LENGTH * 2) & ~_NEXT.str.contains(_STARTS)  # any number of them
    goes_on = (may_go_on & shows_fold if keeps_blanks else lost_blanks).shift().fill_null(False)
    whole = _TEXT.str.join("" if keeps_blanks else " ").over((~pl.col("goes_on")).cum_sum())
    parts = lines.with_columns(goes_on=goes_on)
    return parts.select("line", text=pl.when("goes_on").then(pl.lit("")).otherwise(whole))
