"""Parts of an explanation, and frames, as a cell shows them."""

from dataclasses import dataclass

import polars as pl

from moetrace.analyses.verdicts import Verdict
from moetrace.api.explanation import Explanation
from moetrace.loading.capture import FRAME_NAMES, Capture
from moetrace.pages.rendering import fragment
from moetrace.render.shown_text import with_printable_text

_TELLING = ("blocker", "file", "line", "event", "type", "width", "path", "variant", "reason")


@dataclass(frozen=True, repr=False)
class Shown:
    """Something to end a cell with."""

    text: str
    html: str

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return self.html


def note(text: str) -> Shown:
    return Shown(text, fragment("note", text))


def table(frame: pl.DataFrame, *, rows: int = 12, empty: str = "The capture has no such rows.") -> Shown:
    """The first `rows` of a frame, with units and without its empty columns. With no row, the words of `empty`."""
    if frame.is_empty():
        return note(empty)
    return Shown(repr(with_printable_text(frame.head(rows))), fragment("table", frame, rows))


def about(explanation: Explanation, *topics: str) -> Explanation | Shown:
    """The verdicts on these features with all warnings, and the findings and suspects with these codes."""
    verdicts = tuple(verdict for verdict in explanation if verdict.feature in topics)
    part = Explanation(
        verdicts,
        tuple(suspect for suspect in explanation.ruled_out if suspect.code in topics),
        tuple(notice for notice in explanation.warnings if verdicts or notice.code in topics),
        tuple(finding for finding in explanation.findings if finding.code in topics),
    )
    return note("The capture gives no finding on this.") if part == Explanation(()) else part


def frames(capture: Capture) -> Shown:
    """The frames that hold anything, with their sizes and columns."""
    held = {name: frame for name in FRAME_NAMES if (frame := getattr(capture, name)).height}
    rows = [(name, frame.height, ", ".join(c.name for c in frame if c.count())) for name, frame in held.items()]
    return table(pl.DataFrame(rows, ["frame", "rows", "columns with values"], orient="row"), rows=len(rows))


def evidence(capture: Capture, verdict: Verdict) -> pl.DataFrame:
    """The rows of `capture.events` that the verdict's blockers cite, each with its `blocker`."""
    cited = [(blocker.code, place.file, place.line) for blocker in verdict.blockers for place in blocker.evidence]
    places = pl.DataFrame(cited, {"blocker": pl.String, "file": pl.String, "line": pl.Int64}, orient="row")
    rows = places.join(capture.events, on=["file", "line"], maintain_order="left")
    return rows.select(*_TELLING, pl.exclude(_TELLING))
