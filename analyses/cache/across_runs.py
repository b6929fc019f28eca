"""One verdict from those of several runs."""

from collections.abc import Mapping
from dataclasses import replace

from moetrace.analyses.cache.causes import ranked
from moetrace.analyses.verdicts import Blocker, State, Verdict

_SHOWN_RUNS = 3
_SHOWN_LINES = 4
_WORST_FIRST = ("dormant", "partial", "engaged", "unknown", "not_applicable")


def merged(by_run: Mapping[int, Verdict]) -> Verdict:
    """Runs are numbered from 1. Those that cannot tell are left out when another can."""
    judged = {run: verdict for run, verdict in by_run.items() if verdict.state not in ("unknown", "not_applicable")}
    judged = judged or {run: verdict for run, verdict in by_run.items() if verdict.gates}
    worst = min(reversed(list((judged or by_run).values())), key=lambda verdict: _WORST_FIRST.index(verdict.state))
    if not judged or len(by_run) == 1:
        return worst
    states = {verdict.state for verdict in judged.values()}
    state: State = worst.state if len(states) == 1 else "partial"
    everywhere = len(judged) == len(by_run)
    return replace(
        worst,
        state=state,
        summary=_by_run({run: verdict.summary for run, verdict in judged.items()}, everywhere, " "),
        blockers=_blockers(judged),
    )


def _by_run(texts: Mapping[int, str], everywhere: bool, separator: str) -> str:
    """Each distinct text once, behind the runs that it holds for."""
    runs_of: dict[str, list[int]] = {}
    for run, text in texts.items():
        runs_of.setdefault(text, []).append(run)
    if len(runs_of) == 1 and everywhere:
        return next(iter(runs_of))
    parts = [f"{_named(runs)}: {text}" for text, runs in list(runs_of.items())[-_SHOWN_RUNS:]]
    return separator.join(parts) + (" (earlier runs differ)" if len(runs_of) > _SHOWN_RUNS else "")


def _named(runs: list[int]) -> str:
    if len(runs) > _SHOWN_RUNS:
        return f"{len(runs)} runs"
    return f"Run{'s' * (len(runs) > 1)} {', '.join(map(str, runs))}"


def _blockers(judged: Mapping[int, Verdict]) -> tuple[Blocker, ...]:
    blockers = []
    for best in ranked([found for verdict in judged.values() for found in verdict.blockers]):
        alike = {
            run: found
            for run, verdict in judged.items()
            for found in verdict.blockers
            if (found.code, found.basis, found.expected) == (best.code, best.basis, best.expected)
        }
        usual = best.title.partition(": ")[0]
        details = {run: found.title.partition(": ")[2] for run, found in alike.items()}
        if len(set(details.values())) > 1:
            title = f"{usual}. {_by_run(details, False, '; ')}"
        else:
            title = _by_run(dict.fromkeys(alike, best.title), len(alike) == len(judged), "")
        evidence = tuple(dict.fromkeys(place for found in alike.values() for place in found.evidence))
        blockers.append(replace(best, title=title, evidence=evidence[:_SHOWN_LINES]))
    return tuple(blockers)
