"""Did the steps run from CUDA graphs?"""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from moetrace.analyses.dispatch import tallies
from moetrace.analyses.dispatch.graph_gates import (
    NEVER_STABLE,
    RECAPTURED,
    process_gates,
    with_eligibility,
    with_repeats,
)
from moetrace.analyses.frames import Frames
from moetrace.analyses.run import Run
from moetrace.analyses.verdicts import Basis, Blocker, State, Verdict
from moetrace.analyses.wording import listed
from moetrace.rules.cuda.grouped import MAX_WIDTH
from moetrace.rules.ggml_types import FLOAT_TYPES

_SHAPE = ("run", "shape")
_MODE = pl.col("mode")
_MOST_CAPTURES = 0.25


def verdict(frames: Frames, run: Run) -> Verdict:
    steps = frames.steps
    shapes = (
        with_repeats(steps, frames.decisions)
        .group_by(_SHAPE)
        .agg(
            pl.first("steady"),
            steps=pl.len(),
            step_width=pl.max("width"),
            repeats=(pl.col("repeat") > 0).sum(),
            longest=pl.max("repeat") + 1,
            in_graph=(_MODE != "eager").mean() >= 0.5,
        )
    )
    steady = shapes.filter("steady")
    modes = dict(steps["mode"].value_counts().iter_rows())
    captures = steps.filter("steady", mode="capture").height
    recaptured = captures > _MOST_CAPTURES * int(steady["steps"].sum())
    state: State = "dormant"
    if steady["in_graph"].any():
        state = "engaged" if steady["in_graph"].all() and not recaptured else "partial"
    blockers = list(_of_eager_steps(frames, run, shapes))
    if recaptured:
        rows = frames.decisions.filter("steady", mode="capture")
        text = (f"Captured anew in {captures:,} of {int(steady['steps'].sum()):,} steady steps", RECAPTURED)
        blockers.append(tallies.blocker("recaptured", "derived", text, rows, run, expected=False, line="line"))
    if state == "dormant" and _may_hide_captures(frames, steady, blockers):
        text = ("Each shape comes twice, and the second step may be a capture", RECAPTURED)
        rows = frames.decisions.filter("steady")
        blockers.append(tallies.blocker("recaptured", "suspected", text, rows, run, expected=False, line="line"))
        summary = "No step was replayed, and this log cannot show a capture that is never replayed. Add a trace."
        return Verdict("cuda_graph", "unknown", summary, tuple(sorted(blockers, key=lambda blocker: blocker.expected)))
    summary = f"{modes.get('replay', 0):,} of {steps.height:,} steps replayed"
    if "capture" in modes:
        summary += f", {modes['capture']:,} captured"
    if state != "engaged" and (shapes["steps"] <= 2).all():
        summary += "; no shape came often enough to replay"
    return Verdict("cuda_graph", state, summary, tuple(sorted(blockers, key=lambda blocker: blocker.expected)))


def _may_hide_captures(frames: Frames, steady: pl.DataFrame, blockers: list[Blocker]) -> bool:
    untold = not frames.steps["pid"].count() and "warmup_complete" not in frames.graph_messages["kind"]
    in_pairs = steady.filter(pl.col("longest") == 2, pl.col("repeats") * 2 >= pl.col("steps") - 1)
    return untold and in_pairs.height > 0 and {blocker.code for blocker in blockers} - {"warmup"} == {"never_stable"}


def _of_eager_steps(frames: Frames, run: Run, shapes: pl.DataFrame) -> Iterator[Blocker]:
    decisions = with_eligibility(frames.decisions, run)
    eager = decisions.filter(mode="eager").join(shapes.drop("steady"), on=_SHAPE, maintain_order="left")
    eager = eager.with_columns(vetoed=(~pl.col("eligible")).any().over(_SHAPE) & ~pl.col("in_graph"))
    failing = pl.col("steady") & ~pl.col("in_graph")

    def blocker(code: str, basis: Basis, text: tuple[str, str], rows: pl.DataFrame) -> Blocker:
        expected = code == "warmup" or rows.filter(failing).is_empty()
        return tallies.blocker(code, basis, text, rows, run, expected=expected, line="graph_line")

    # A run with any graph, or with graph lines, has passed the gates of the whole process.
    scanned = decisions.filter((_MODE != "eager") | pl.col("graph_line").is_not_null())["run"].unique()
    unscanned = eager.filter(~pl.col("run").is_in(scanned.implode()))
    gates = process_gates(frames, run, unscanned) if unscanned.height else []
    yield from (blocker(*gate, unscanned) for gate in gates)
    if (vetoed := eager.filter("vetoed")).height:
        yield _ineligible(blocker("ineligible_node", "derived", ("", ""), vetoed), vetoed, run)
    rest = eager.filter(~pl.col("vetoed"))
    if any(basis != "suspected" for _, basis, _ in gates) or (gates and run.facts.telemetry):
        rest = rest.filter(pl.col("run").is_in(scanned.implode()))
    unstable = failing & (pl.col("steps") > 2)
    if (rows := rest.filter(unstable)).height:
        yield blocker("never_stable", *_never_stable(rows, may_be_off=bool(gates)), rows)
    if (rows := rest.filter(~unstable)).height:
        text = ("Warm-up", "A shape runs eagerly once before it is captured, and a prompt seldom repeats.")
        yield blocker("warmup", "derived", text, rows)


def _never_stable(rows: pl.DataFrame, may_be_off: bool) -> tuple[Basis, tuple[str, str]]:
    widths = tallies.values(rows, "width", "width")
    if (rows["repeats"] * 2 <= rows["steps"]).all() and (rows["step_width"] > MAX_WIDTH).all():
        title = f"Batches of {tallies.values(rows, 'step_width')} tokens recur, with other steps between them"
        return "derived", (
            title,
            "Normal for equal prompts, which gain little from a graph. For drafts, fix the width.",
        )
    if (rows["repeats"] * 2 <= rows["steps"]).all():
        return "suspected" if may_be_off else "derived", (
            f"The shape changes from step to step: {widths}",
            NEVER_STABLE,
        )
    advice = (
        "An address or another node may change between steps, a split buffer may veto, or graphs may not be compiled "
        "in. GGML_CUDA_GRAPH_STATS=1 names the node that changed."
    )
    return "suspected", (f"The same shape repeats and stays eager: {widths}", advice)


def _ineligible(counted: Blocker, vetoed: pl.DataFrame, run: Run) -> Blocker:
    """`counted` has the executions of the steps that were vetoed; the text is of the nodes that did it."""
    nodes = vetoed.filter(~pl.col("eligible"))
    nodes = nodes.filter("steady") if nodes["steady"].any() else nodes
    floats = pl.col("type").is_in(list(FLOAT_TYPES)).fill_null(False)
    hosted = pl.col("veto").is_not_null()
    forced = ~hosted & pl.col("forced").fill_null(False)
    by_rule = ~hosted & ~forced
    fits_mmvq = (pl.col("width") <= pl.col("mmvq_max")).fill_null(False)
    causes = (
        (hosted, "the expert cache's host path", "A prompt always takes that path; decode does until it is grouped."),
        (forced, "a forced path", "Run without forcing it."),
        (by_rule & floats, "{type} experts{layers}", "Quantize the float experts."),
        (by_rule & ~floats & fits_mmvq, "{type} nodes{layers}", "The line gives no cause: MMVQ accepts them."),
        (
            by_rule & ~floats & ~fits_mmvq,
            "{type} at {widths}{layers}",
            "Keep batches within the MMVQ ceiling, or use a newer build or a type that MMQ takes.",
        ),
    )
    found = [(rows, title, advice) for condition, title, advice in causes if (rows := nodes.filter(condition)).height]
    titles = (
        title.format(
            type=tallies.values(rows, "type") or "a node",
            widths=tallies.values(rows, "width", "width") or "an unknown width",
            layers=tallies.in_layers(rows),
        )
        for rows, title, _ in found
    )
    cited = nodes.drop_nulls("graph_line").head(1)
    return replace(
        counted,
        basis=next(basis for basis in ("logged", "derived", "suspected") if basis in nodes["eligibility_basis"]),
        title=f"Vetoed by {listed(titles)}",
        advice=" ".join(("One such node keeps its whole step eager.", *(advice for _, _, advice in found))),
        evidence=run.evidence(cited["file"][0], cited["graph_line"][0]) if cited.height else counted.evidence,
    )
