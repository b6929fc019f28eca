"""Did the grouped kernel run where it could have?"""

import polars as pl

from moetrace.analyses.dispatch import grouped_advice, tallies
from moetrace.analyses.dispatch.grouped_gates import failed_gates
from moetrace.analyses.frames import Frames
from moetrace.analyses.run import Run
from moetrace.analyses.verdicts import Basis, Blocker, State, Verdict
from moetrace.analyses.wording import duration
from moetrace.rules.cuda import grouped
from moetrace.rules.producers import UNKNOWN

IN_REACH = pl.col("width").is_between(grouped.MIN_WIDTH, grouped.MAX_WIDTH)
_GROUPED = pl.col("variant").eq_missing("grouped")
_ORDER = (*grouped.REASONS, "float_experts", "above_mmvq_ceiling", "forced", "single_token", "too_wide")
_BASES: tuple[Basis, ...] = ("logged", "derived", "suspected")
_MOST_UNTOLD = 0.1


def lacking(run: Run) -> Verdict | None:
    if run.has("grouped") is not False:
        return None
    name = "This build" if run.producer == UNKNOWN else run.producer.name
    return Verdict("grouped", "not_applicable", f"{name} has no grouped kernel.")


def verdict(frames: Frames, run: Run) -> Verdict:
    decisions = frames.decisions
    if settled := lacking(run):
        return settled
    if run.has("grouped") is None:
        return Verdict("grouped", "unknown", "These kernels do not tell whether the build has a grouped kernel.")
    gates = failed_gates(decisions, run)
    codes = sorted(gates["code"].unique(), key=lambda code: (_ORDER.index(code) if code in _ORDER else -1, code))
    blockers = sorted((_blocker(code, gates.filter(code=code), run) for code in codes), key=lambda b: b.expected)
    return Verdict("grouped", *_state(frames, run, gates), tuple(blockers))


def _blocker(code: str, rows: pl.DataFrame, run: Run) -> Blocker:
    """Counted where it alone can matter, at widths 2 to 16, unless it blocks only other work."""
    in_reach = rows.filter(IN_REACH)
    rows = in_reach if in_reach.height else rows
    basis = next(basis for basis in _BASES if basis in rows["basis"])
    rows = rows.sort(pl.col("basis") != basis, maintain_order=True)
    text = grouped_advice.text(code, rows, run)
    line = "mmvq_line" if basis == "logged" else "line"
    return tallies.blocker(code, basis, text, rows, run, expected=not in_reach["steady"].any(), line=line)


def _state(frames: Frames, run: Run, gates: pl.DataFrame) -> tuple[State, str]:
    decisions = frames.decisions.with_row_index("decision")
    in_reach = decisions.filter(IN_REACH)
    judged = decisions.filter(IN_REACH | pl.col("width").is_null(), "steady")
    ran = tallies.count(judged.filter(_GROUPED))
    blocked = tallies.count(judged.filter(pl.col("decision").is_in(gates["decision"].implode())))
    untold = tallies.count(judged) - ran - blocked
    tally = _tally(in_reach, frames)
    hidden = frames.steps.filter("steady", executions=0).height
    if hidden > _MOST_UNTOLD * frames.steps.filter("steady").height:
        return "unknown", f"The steady work ran in graphs whose kernels were not traced. Use {tallies.NODE_TRACING}."
    if untold > _MOST_UNTOLD * (ran + blocked) and not (ran and blocked):
        return (
            "unknown",
            f"The width or kernel of {untold:,} executions is not shown. Record all of stderr, from the start.",
        )
    if ran:
        return "partial" if blocked else "engaged", tally
    if blocked:
        return "dormant", tally
    widths = tallies.values(decisions.filter("steady"), "width", "width")
    return "dormant", f"The steady work is at {widths}, and grouped takes 2 to 16 tokens."


def _tally(in_reach: pl.DataFrame, frames: Frames) -> str:
    tally = f"{tallies.count(in_reach.filter(_GROUPED)):,} of {tallies.count(in_reach):,} executions at widths 2-16"
    others = in_reach.filter(~_GROUPED)
    if not (others_ns := int(others["gpu_ns"].sum())):
        return tally
    total_ns = sum(int(work["duration_ns"].sum()) for work in (frames.kernels, frames.hidden_graphs))
    timed = int(others["timed_executions"].sum())
    if timed < tallies.count(others) and not frames.hidden_graphs.is_empty():
        return f"{tally}; the {timed:,} others that were timed took {duration(others_ns)}"
    share = f"{others_ns / total_ns:.0%} of GPU time"
    return f"{tally}; the others took {duration(others_ns)}, {share}, which bounds any gain"
