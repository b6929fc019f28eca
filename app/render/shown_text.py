"""The text columns of a frame, as charts, tables and timelines show them."""

import re
from collections.abc import Sequence

import polars as pl

from moetrace.safe_text import printable

ROUTE = pl.concat_str(pl.col("path").fill_null("unknown"), "variant", separator=" ", ignore_nulls=True)
PLACE = pl.format("{}:{}", "file", "line")

_WORD = re.compile(r"[^\s,()]+")


def with_printable_text(frame: pl.DataFrame, longest: int | None = None) -> pl.DataFrame:
    """Control characters are spelled out, and a text of more than `longest` characters is shortened."""
    changed = []
    for name in (name for name, dtype in frame.schema.items() if dtype == pl.String):
        shown = {text: shortened(printable(text), longest) for text in frame[name].drop_nulls().unique()}
        if replaced := {text: spelled for text, spelled in shown.items() if text != spelled}:
            changed.append(pl.col(name).replace(replaced))
    return frame.with_columns(changed)


def shortened(text: str, longest: int | None) -> str:
    """The end stays: that is where names and line numbers differ."""
    if longest is None or len(text) <= longest:
        return text
    tail = longest // 4
    return text[: longest - tail - 1] + "…" + text[len(text) - tail :]


def told_apart(names: Sequence[str], longest: int) -> tuple[dict[str, str], str]:
    """Each name, or where some are too long, its words that differ among them; and the words that all share."""
    words = {name: _WORD.findall(name) for name in names}
    shared = [word for word in next(iter(words.values()), []) if all(word in own for own in words.values())]
    differing = {name: " ".join(word for word in own if word not in shared) for name, own in words.items()}
    if max(map(len, names), default=0) <= longest or len(set(differing.values()) - {""}) < len(words):
        return {name: name for name in names}, ""
    return differing, " ".join(shared)
