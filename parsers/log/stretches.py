"""Cuts a log into stretches that can be unwrapped and unfolded apart, and so at the same time."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import polars as pl

from moetrace.parsers.log import folds, wrappers

_GOES_ON = re.compile(r'(?:(?<!\\n)"\}| )\r?\n\Z')  # a record with a fragment, or a line folded at a word
_MOST_PARTS = 64
_START_CHARACTERS = 200_000


class Stretch(NamedTuple):
    text: str
    fold: folds.Fold | None

    def lines(self) -> pl.DataFrame:
        lines = wrappers.unwrapped(self.text)
        return folds.unfolded(lines, self.fold) if self.fold else lines


def stretches(chunks: Iterable[str]) -> Iterator[Stretch]:
    fold = None
    for number, text in enumerate(_at_line_ends(chunks)):
        fold = fold if number else folds.find(wrappers.unwrapped(text[:_START_CHARACTERS]))
        yield Stretch(text, fold)


def _at_line_ends(chunks: Iterable[str]) -> Iterator[str]:
    """Moves the end of a chunk into the next, where its last line may go on there."""
    held = ""
    for chunk in chunks:
        text = held + chunk
        end = len(text)
        for _ in range(_MOST_PARTS):
            if not _GOES_ON.search(text, max(end - 8, 0), end):
                break
            end = text.rfind("\n", 0, end - 1) + 1
        else:
            end = len(text)
        held = text[end:]
        if end:
            yield text[:end]
    if held:
        yield held
