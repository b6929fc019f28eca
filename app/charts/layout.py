"""Sizes, in pixels. A page draws each chart twice: as a notebook does, and for a phone's narrow screen."""

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import altair as alt
import polars as pl

from moetrace.render.shown_text import shortened

WIDE, NARROW = 780, 350  # a whole chart with its labels
CHARACTER = 6.4
LONGEST_LABEL = 44  # characters on one line

_LINE = 13
_MOST_LINES = 4
_LONGEST_BESIDE = 12  # on a narrow screen, longer labels stand above their rows
_narrow = ContextVar("narrow", default=False)


def is_narrow() -> bool:
    return _narrow.get()


@contextmanager
def narrow_screen() -> Iterator[None]:
    token = _narrow.set(True)
    try:
        yield
    finally:
        _narrow.reset(token)


def plot_width(margins: float = 60) -> int:
    return int((NARROW if is_narrow() else WIDE) - margins)


def panels(count: int, margins: float = 60, least: int = 150) -> tuple[int, int]:
    """How many panels stand in a row, and the width of each. The rows are filled evenly."""
    most = max(1, plot_width(margins) // (least + 20)) if not is_narrow() else 1
    columns = -(-count // -(-count // most))
    return columns, (plot_width(margins) + 20) // columns - 20


def legend_columns(labels: Sequence[str]) -> int:
    """0 puts all on one line."""
    room, sizes = plot_width(60 if is_narrow() else 240), [len(label) * CHARACTER + 26 for label in labels]
    return 0 if sum(sizes) <= room else max(1, int(room // max(sizes)))


class Rows:
    """A row of the chart for each value of `column`, from top to bottom by `order`. A long label takes several lines.

    `data` is the frame to draw. `margin` is the width that the labels take from the plot.
    """

    def __init__(self, rows: pl.DataFrame, column: str, step: int = 20, bar: int | None = None, beside: bool = False):
        values = rows.sort("order", maintain_order=True)[column].unique(maintain_order=True)
        self._labels = _unique([wrapped(value) for value in values])
        self.data = rows.with_columns(row_label=pl.col(column).replace_strict(values, self._labels))
        lines = [label.split("\n") for label in self._labels]
        longest, self._tallest = max(len(line) for label in lines for line in label), max(map(len, lines)) * _LINE
        self._above = is_narrow() and longest > _LONGEST_BESIDE and not beside
        self._bar = step - 2 if bar is None else bar
        self._step = step + self._tallest + 3 if self._above else max(step, self._tallest + 6)
        self.height = self._step * len(lines)
        self.margin = 14 if self._above else longest * CHARACTER + 22

    def axis(self, title: str | None = None, **options: Any) -> alt.Y:
        lines, gap = "split(datum.label || '', '\\n')", 1 - self._bar / self._step
        if self._above:
            place: dict[str, Any] = {"labelAlign": "left", "labelBaseline": "top", "labelPadding": 0}
            place["labelOffset"] = -self._bar / 2 - self._tallest
        else:
            place = {"labelPadding": 6, "labelOffset": alt.ExprRef(f"(1 - length({lines})) * {_LINE / 2}")}
        axis = alt.Axis(
            ticks=False, domain=False, labelLimit=0, labelExpr=lines, labelLineHeight=_LINE, **place, **options
        )
        align = min(1, (self._tallest + 3) / (self._step - self._bar)) if self._above else 0.5
        scale = alt.Scale(type="band", domain=self._labels, paddingInner=gap, paddingOuter=gap / 2, align=align)
        return alt.Y("row_label:N", title=title, scale=scale, axis=axis)


def wrapped(label: str) -> str:
    lines = textwrap.wrap(shortened(label, (_MOST_LINES - 1) * LONGEST_LABEL), LONGEST_LABEL, break_on_hyphens=False)
    return "\n".join(lines)


def _unique(labels: list[str]) -> list[str]:
    """Labels that shortening made equal must still have a row each."""
    return [f"{label} ({place + 1})" if labels.count(label) > 1 else label for place, label in enumerate(labels)]
