"""An explanation as text for a terminal: the verdicts first, on one screen."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import get_args

import polars as pl

from moetrace.analyses.features import FEATURES
from moetrace.analyses.verdicts import Blocker, Evidence, Finding, GateStatus, Verdict
from moetrace.analyses.wording import duration
from moetrace.api.explanation import Explanation
from moetrace.api.prediction import Prediction
from moetrace.render import tables
from moetrace.safe_text import printable

_DISPATCH = ("grouped", "cuda_graph")
_COLOURS = {"engaged": "32", "partial": "33", "dormant": "31"}
_LABEL_WIDTH = 21
_MOST_FINDINGS = 4


@dataclass(frozen=True)
class Style:
    width: int = 120
    colour: bool = False
    everything: bool = False

    def wrap(self, text: str, first: str, indent: int) -> list[str]:
        return textwrap.wrap(
            printable(text),
            max(self.width, 60),
            initial_indent=first,
            subsequent_indent=" " * indent,
            break_on_hyphens=False,
            break_long_words=False,
        ) or [first.rstrip()]

    def labelled(self, label: str, text: str) -> list[str]:
        return self.wrap(text, label.ljust(_LABEL_WIDTH), _LABEL_WIDTH)


_PLAIN = Style()


def render(explanation: Explanation, style: Style = _PLAIN) -> str:
    """The verdicts lead, unless none is settled: a benchmark table has only findings to give."""
    urgent = (_cited(notice.message, notice.evidence) for notice in explanation.warnings if notice.urgent)
    lines = [line for message in urgent for line in style.labelled("First", message)]
    verdicts = list(_verdicts(explanation.verdicts, style))
    if explanation.ruled_out:
        suspects = (f"{found.code}: {found.count:,} of {found.of:,}" for found in explanation.ruled_out)
        verdicts += style.labelled("Ruled out", "; ".join(suspects))
    settled = any(verdict.state in _COLOURS or verdict.gates for verdict in explanation.verdicts)
    if settled or not any(finding.notable for finding in explanation.findings):
        lines += [*verdicts, *_findings(explanation.findings, _MOST_FINDINGS, style)]
    else:
        lines += [*_findings(explanation.findings, 2 * _MOST_FINDINGS, style), *verdicts]
    for notice in explanation.warnings:
        lines += [] if notice.urgent else style.labelled("Warning", notice.message)
    return "\n".join(lines)


def _findings(findings: Sequence[Finding], most: int, style: Style) -> Iterator[str]:
    shown = findings if style.everything else [finding for finding in findings if finding.notable][:most]
    texts = [f"- {finding.message}" + " (suspected)" * (finding.basis == "suspected") for finding in shown]
    if left_out := len(findings) - len(shown):
        texts.append(f"{left_out} more with --all")
    for index, text in enumerate(texts):
        yield from style.labelled("" if index else "Findings", text)


def render_prediction(prediction: Prediction, style: Style = _PLAIN) -> str:
    def by_kernel(counts: pl.DataFrame) -> dict[str, int]:
        kernel = pl.concat_str(pl.col("path").fill_null("unknown"), "variant", separator=" ", ignore_nulls=True)
        return dict(counts.group_by(kernel).agg(pl.sum("count")).iter_rows())

    lines = [render(prediction.explanation, style)]
    before, after = by_kernel(prediction.observed), by_kernel(prediction.executions)
    if after:
        kernels = sorted(before.keys() | after.keys())
        rows = [(f"  {printable(name)}", f"{before.get(name, 0):,}", f"{after.get(name, 0):,}") for name in kernels]
        lines += ["", *tables.aligned([("Executions", "observed", "predicted"), *rows], right=(1, 2))]
    return "\n".join(lines)


def _verdicts(verdicts: Sequence[Verdict], style: Style) -> Iterator[str]:
    """Neighbours with the same answer share it. Of dispatch and the cache, the one that the input is about leads."""
    dispatch = [verdict for verdict in verdicts if verdict.feature in _DISPATCH]
    cache = [verdict for verdict in verdicts if verdict.feature not in _DISPATCH]
    about_cache = any(verdict.gates for verdict in cache)
    if style.everything:
        chosen = list(verdicts)
    elif about_cache and not any(verdict.state in _COLOURS for verdict in dispatch):
        chosen = cache + [replace(v, summary="see --all", blockers=()) for v in dispatch]
    else:
        chosen = dispatch + cache * about_cache
    shown: dict[Blocker, str] = {}
    for _, group in groupby(chosen, lambda verdict: replace(verdict, feature="")):
        *others, verdict = group
        yield from (FEATURES[other.feature] + "," for other in others)
        state = verdict.state.replace("_", " ")
        head, *rest = style.wrap(
            verdict.summary, f"{FEATURES[verdict.feature]:<{_LABEL_WIDTH}}{state:<7}   ", _LABEL_WIDTH
        )
        coloured = f"\x1b[1;{_COLOURS[state]}m{state}\x1b[0m" if style.colour and state in _COLOURS else state
        yield from (head.replace(state, coloured, 1), *rest)
        yield from _gates(verdict, style)
        yield from _blockers(verdict, shown, style)


def _gates(verdict: Verdict, style: Style) -> Iterator[str]:
    if style.everything:
        for gate in verdict.gates:
            yield from style.wrap(_cited(f"{gate.name}: {gate.detail}", gate.evidence), f"  {gate.status:<8}", 10)
    elif verdict.state != "engaged" and any(gate.status != "unknown" for gate in verdict.gates):
        names = {
            status: [gate.name for gate in verdict.gates if gate.status == status] for status in get_args(GateStatus)
        }
        parts = (
            f"{status}: {len(found) if status == 'unknown' else ', '.join(found)}"
            for status, found in names.items()
            if found
        )
        yield from style.wrap("; ".join(parts), "  Gates ", 5)


def _blockers(verdict: Verdict, shown: dict[Blocker, str], style: Style) -> Iterator[str]:
    """Expected blockers are left out, unless they are all that keeps a path dormant."""
    causes = [blocker for blocker in verdict.blockers if not blocker.expected]
    if style.everything or (not causes and verdict.state == "dormant"):
        causes = list(verdict.blockers)
    if repeated := [blocker for blocker in causes if blocker in shown]:
        codes = ", ".join(blocker.code + " (suspected)" * (blocker.basis == "suspected") for blocker in repeated)
        yield from style.wrap(f"As for {shown[repeated[0]].lower()}: {codes}", "  ", 5)
    for number, blocker in enumerate((blocker for blocker in causes if blocker not in repeated), 1):
        shown[blocker] = FEATURES[verdict.feature]
        facts = [blocker.title, _extent(blocker), ", ".join((blocker.basis, *map(_place, blocker.evidence[:1])))]
        yield from style.wrap("   ".join(filter(None, facts)), f"  {number}. ", 5)
        yield from style.wrap(blocker.advice, " " * 5, 5)


def _extent(blocker: Blocker) -> str:
    if blocker.executions is None:
        return ""
    extent = f"{blocker.executions:,} execution{'s' * (blocker.executions != 1)}"
    if blocker.gpu_ns is None:
        return extent
    timed = f" in {blocker.timed_executions:,} timed" if blocker.timed_executions != blocker.executions else ""
    return f"{extent}, {duration(blocker.gpu_ns)}{timed}"


def _place(evidence: Evidence) -> str:
    return evidence.file if evidence.line is None else f"{evidence.file}:{evidence.line}"


def _cited(text: str, evidence: Sequence[Evidence]) -> str:
    return f"{text} ({_place(evidence[0])})" if evidence else text
