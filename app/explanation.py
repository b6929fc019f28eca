"""All that the analyses conclude from a capture."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from moetrace import terminal
from moetrace.analyses import cache, costs, dispatch
from moetrace.analyses.verdicts import FEATURES, Finding, Notice, RuledOut, Verdict
from moetrace.capture import Capture
from moetrace.progress import report

SCHEMA_VERSION = 1


@dataclass(frozen=True, repr=False)
class Explanation:
    """Iterates over its verdicts, and gives one by position or by feature: `explanation["grouped"]`."""

    verdicts: tuple[Verdict, ...]
    ruled_out: tuple[RuledOut, ...] = ()
    warnings: tuple[Notice, ...] = ()
    findings: tuple[Finding, ...] = ()

    def __iter__(self) -> Iterator[Verdict]:
        return iter(self.verdicts)

    def __len__(self) -> int:
        return len(self.verdicts)

    def __getitem__(self, key: int | str) -> Verdict:
        return self.verdicts[key] if isinstance(key, int) else {found.feature: found for found in self}[key]

    def __repr__(self) -> str:
        return terminal.render(self)

    def _repr_html_(self) -> str:
        from moetrace.pages.fragments import explanation_fragment

        return explanation_fragment(self)

    def to_dict(self) -> dict[str, Any]:
        """What `explain --json` prints."""
        return {"schema": SCHEMA_VERSION, **_plain(asdict(self))}


def _verdict_html(verdict: Verdict) -> str:
    from moetrace.pages.fragments import verdict_fragment

    return verdict_fragment(verdict)


# Added here because the analyses, which define the class, know nothing of display.
Verdict._repr_html_ = _verdict_html  # type: ignore[attr-defined]


def explain(capture: Capture) -> Explanation:
    """Which fast paths stayed dormant, why, what that cost and what to change."""
    report("Explaining")
    found = dispatch.conclusions(capture) + cache.conclusions(capture) + costs.conclusions(capture)
    verdicts: dict[str, Verdict] = {}
    for verdict in found.verdicts:  # a table may settle what logs and traces left unknown
        if verdict.feature not in verdicts or verdicts[verdict.feature].state == "unknown":
            verdicts[verdict.feature] = verdict
    ruled_out = {suspect.code: suspect for suspect in reversed(found.ruled_out)}
    warnings = {(notice.code, notice.message): notice for notice in found.warnings}
    return Explanation(
        tuple(verdicts[feature] for feature in FEATURES),
        tuple(reversed(ruled_out.values())),
        tuple(sorted(warnings.values(), key=lambda notice: not notice.urgent)),
        found.findings,
    )


def _plain(value: Any) -> Any:
    """Lists for tuples, and null for the numbers that JSON lacks."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
