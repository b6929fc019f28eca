"""The records that an explanation is made of. Their field names are the keys of `explain --json`."""

from dataclasses import dataclass, field
from typing import Literal

State = Literal["engaged", "partial", "dormant", "unknown", "not_applicable"]
Basis = Literal["logged", "derived", "suspected"]
GateStatus = Literal["passed", "failed", "unknown"]

FEATURES = ("grouped", "cuda_graph", "expert_cache", "grouped_decode", "early_router")


@dataclass(frozen=True)
class Evidence:
    """Where to look. `line` is None for a file without lines, such as a trace."""

    file: str
    line: int | None = None


@dataclass(frozen=True)
class Blocker:
    """A gate that failed. Blockers overlap, so their counts must never be summed."""

    code: str
    basis: Basis
    title: str
    advice: str
    expected: bool = False
    executions: int | None = None
    timed_executions: int | None = None
    gpu_ns: int | None = None
    evidence: tuple[Evidence, ...] = ()


@dataclass(frozen=True)
class GateCheck:
    """One link in a chain of gates that is walked in order."""

    name: str
    status: GateStatus
    detail: str
    evidence: tuple[Evidence, ...] = ()


@dataclass(frozen=True)
class Verdict:
    feature: str
    state: State
    summary: str
    blockers: tuple[Blocker, ...] = ()
    gates: tuple[GateCheck, ...] = ()


@dataclass(frozen=True)
class RuledOut:
    """A suspect that was looked for: it was seen `count` times in `of` chances."""

    code: str
    count: int
    of: int


@dataclass(frozen=True)
class Notice:
    """A way in which the capture misleads. An urgent one (a crash, layers on the CPU) is shown before the verdicts."""

    code: str
    message: str
    evidence: tuple[Evidence, ...] = ()
    urgent: bool = False


@dataclass(frozen=True)
class Finding:
    """What the input shows beside the verdicts. `figures` holds the message's numbers, with units in their names.

    The terminal shows a finding that is not `notable` only with `--all`.
    """

    code: str
    message: str
    basis: Basis = "derived"
    notable: bool = True
    figures: dict[str, float | int | str | None] = field(default_factory=dict)
    evidence: tuple[Evidence, ...] = ()


@dataclass(frozen=True)
class Conclusions:
    """What one analysis contributes to an explanation."""

    verdicts: tuple[Verdict, ...] = ()
    ruled_out: tuple[RuledOut, ...] = ()
    warnings: tuple[Notice, ...] = ()
    findings: tuple[Finding, ...] = ()

    def __add__(self, other: "Conclusions") -> "Conclusions":
        return Conclusions(
            self.verdicts + other.verdicts,
            self.ruled_out + other.ruled_out,
            self.warnings + other.warnings,
            self.findings + other.findings,
        )
