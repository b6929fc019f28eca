"""Decides every execution of a capture again, under other settings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from moetrace.analyses import dispatch
from moetrace.analyses.dispatch.context import Context, read_context
from moetrace.analyses.dispatch.fit import NODE_COLUMNS, Fit, fit, node_of, respelled
from moetrace.analyses.dispatch.graph_gates import with_eligibility
from moetrace.analyses.dispatch.wording import HOW_TO_RECORD
from moetrace.analyses.frames import Frames, replaced
from moetrace.analyses.verdicts import Notice, Verdict
from moetrace.parsers.schemas import SCHEMAS, conform
from moetrace.rules.environment import affects_dispatch
from moetrace.rules.errors import MoetraceError
from moetrace.rules.graphs import process_blockers
from moetrace.rules.ladder import decide, fuses_gate_up
from moetrace.rules.node import Setup

_CASE = (*NODE_COLUMNS, "role", "forced", "path", "variant", "reason", "failed", "mmvq_max", "eligible")
_SHAPE = ("run", "shape")
_GRAPHS = "GGML_CUDA_DISABLE_GRAPHS"


@dataclass(frozen=True)
class Predicted:
    """`frames` has the predicted `decisions` and `steps`, without times."""

    frames: Frames
    verdicts: tuple[Verdict, ...]
    warnings: tuple[Notice, ...]


def predict(frames: Frames, changes: Mapping[str, str | None]) -> Predicted:
    """A value of None unsets its variable. Either spelling of a renamed variable is taken."""
    if unknown := [name for name in changes if not affects_dispatch(name)]:
        raise MoetraceError(f"{unknown[0]} is not a variable that affects dispatch; docs/rules.md lists them")
    context = read_context(frames)
    if frames.decisions.is_empty():
        return _unknown(frames, f"The input shows no expert matmul. {HOW_TO_RECORD}")
    found = fit(frames.decisions, context)
    if found is None:
        return _unknown(frames, "No one set of settings gives this capture's decisions: several runs, or another fork.")
    before = dict(found.environment) | _implied_switches(frames, context, found)
    after = before | {respelled(name, found.producer): value for name, value in changes.items()}
    environment = {name: value for name, value in after.items() if value is not None}
    old, new = found.setup(before), found.setup(environment)
    context = replace(
        context,
        version=found.producer.version if found.producer.is_fork else context.version,
        prefix=found.producer.variable_prefix,
        device=found.device,
        environment=environment,
        environment_known=True,
    )
    decisions = _decided_again(frames.decisions, old, new)
    steps, decisions = _with_modes(frames.steps, frames.decisions, decisions, context, old, new)
    predicted = replaced(frames, decisions=decisions, steps=steps)
    verdicts = tuple(map(_as_derived, dispatch.verdicts(predicted, context)))
    return Predicted(predicted, verdicts, _assumptions(read_context(frames), found, before, changes))


def _unknown(frames: Frames, cause: str) -> Predicted:
    verdicts = tuple(Verdict(feature, "unknown", cause) for feature in ("grouped", "cuda_graph"))
    return Predicted(replaced(frames, decisions=frames.decisions.clear(), steps=frames.steps.clear()), verdicts, ())


def _implied_switches(frames: Frames, context: Context, found: Fit) -> dict[str, str]:
    """Telemetry without graph lines means that graphs were off."""
    unscanned = (
        context.events and "graph" not in context.events and not frames.steps.filter(pl.col("mode") != "eager").height
    )
    return {_GRAPHS: "1"} if unscanned and not process_blockers(found.setup(found.environment)) else {}


def _decided_again(decisions: pl.DataFrame, old: Setup, new: Setup) -> pl.DataFrame:
    cases = decisions.select(_CASE).unique(maintain_order=True)
    rows = cases.rows(named=True)
    # A graph may have a form that never fuses. That shows where the rules would have fused it.
    may_fuse = not any(
        _is_half_of_pair(row) and fuses_gate_up(node_of(row), old) for row in rows if row["type"] and row["width"]
    )
    outcomes = pl.DataFrame(
        [_decided(row, old, new, may_fuse) for row in rows], cases.schema | {"factor": pl.Float64()}
    )
    numbered = decisions.join(cases.with_row_index("case"), on=_CASE, nulls_equal=True, maintain_order="left")
    changed = numbered.with_columns(outcomes[numbered["case"]]).with_columns(
        executions=(pl.col("executions") * pl.col("factor")).ceil(), timed_executions=0, gpu_ns=None
    )
    return conform(changed.filter(pl.col("executions") > 0), SCHEMAS["decisions"])


def _is_half_of_pair(row: Mapping[str, Any]) -> bool:
    return row["fused"] is False and (row["role"] in ("gate", "up") or (row["role"] is None and row["ne11"] == 1))


def _decided(row: dict[str, Any], old: Setup, new: Setup, may_fuse: bool) -> dict[str, Any]:
    """The row under `new`, and the `factor` by which fusing or parting gate and up changes its count."""
    if row["forced"] or row["type"] is None or row["width"] is None:
        return row | {"factor": 1}
    node, factor = node_of(row), 1.0
    fused_before, fused_now = fuses_gate_up(node, old), fuses_gate_up(node, new)
    if row["fused"] and (fused_before > fused_now or old.switches.fusion > new.switches.fusion):
        row, factor = (
            row | {"fused": False, "role": None if row["role"] != "down" else "down"},
            1 + (row["role"] != "down"),
        )
    elif may_fuse and fused_now and _is_half_of_pair(row):
        row, factor = row | {"fused": True, "role": "gate_up"}, {"gate": 1, "up": 0}.get(row["role"], 0.5)
    was, now = decide(node, old), decide(node_of(row), new)
    moved = was.path != now.path
    return row | {
        "path": now.path if moved else row["path"],
        "variant": now.variant,
        "reason": now.reason,
        "failed": ",".join(now.failed) or "none",
        "mmvq_max": now.mmvq_max,
        "eligible": None if moved else row["eligible"],
        "factor": factor,
    }


def _with_modes(
    steps: pl.DataFrame, observed: pl.DataFrame, decisions: pl.DataFrame, context: Context, old: Setup, new: Setup
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A shape keeps its modes unless a gate changes for it. Then one graph is assumed for all steps."""
    steps = steps.with_columns(start_ns=None, end_ns=None, gpu_ns=None).cast(SCHEMAS["steps"])
    if process_blockers(new):
        eager = pl.lit("eager").alias("mode")
        return steps.with_columns(eager), decisions.with_columns(eager, graph_line=pl.lit(None, pl.Int64))

    def allowed(rows: pl.DataFrame, name: str) -> pl.DataFrame:
        return with_eligibility(rows, context).group_by(_SHAPE).agg(pl.col("eligible").all().alias(name))

    gates = allowed(observed, "was").join(allowed(decisions, "now"), on=_SHAPE)
    changed = gates.filter((pl.col("was") & (not process_blockers(old))) != pl.col("now"))
    if changed.is_empty() or steps.is_empty():
        return steps, decisions
    repeat = pl.int_range(pl.len()).over(pl.struct(_SHAPE).rle_id())
    simulated = (repeat.clip(upper_bound=2) * pl.col("now")).replace_strict(
        {0: "eager", 1: "capture", 2: "replay"}, default=None
    )
    steps = steps.join(changed, on=_SHAPE, how="left", maintain_order="left").with_columns(
        mode=pl.coalesce(simulated, "mode")
    )
    shares = steps.drop_nulls("now").group_by(*_SHAPE, "mode", maintain_order=True).len()
    shares = shares.with_columns(up_to=(pl.col("len").cum_sum() / pl.sum("len")).over(_SHAPE))
    shares = shares.with_columns(before=pl.col("up_to").shift(fill_value=0).over(_SHAPE))
    part = (pl.col("executions") * pl.col("up_to")).round() - (pl.col("executions") * pl.col("before")).round()
    split = decisions.drop("mode").join(shares, on=_SHAPE, maintain_order="left").with_columns(executions=part)
    rows = [
        decisions.join(changed, on=_SHAPE, how="anti"),
        conform(split.filter(pl.col("executions") > 0), SCHEMAS["decisions"]),
    ]
    # The mark that the process scans its graphs, as its graph lines would be.
    return conform(steps, SCHEMAS["steps"]), pl.concat(rows).with_columns(pl.coalesce("graph_line", "line"))


def _as_derived(verdict: Verdict) -> Verdict:
    blockers = (replace(found, basis="derived") if found.basis == "logged" else found for found in verdict.blockers)
    return replace(verdict, blockers=tuple(blockers))


def _assumptions(
    context: Context, found: Fit, before: Mapping[str, str], changes: Mapping[str, str | None]
) -> tuple[Notice, ...]:
    notices = []
    inferred = {
        name: value
        for name, value in before.items()
        if name in found.inferred or (name == _GRAPHS and name not in context.environment)
    }
    if inferred or not context.environment_known:
        settings = " ".join(f"{name}={value}" for name, value in inferred.items())
        shown = f"The decisions imply {settings}. " if settings else ""
        notices.append(Notice("settings_assumed", f"{shown}Variables that were not recorded are taken to be unset."))
    if context.device is None:
        like = found.device.gfx or f"compute capability {found.device.cc / 100}"
        notices.append(
            Notice("device_assumed", f"The device is not recorded; its ceilings are taken to be those of {like}.")
        )
    if _GRAPHS in before and changes.get(_GRAPHS, "") is None:
        notices.append(
            Notice("one_graph_assumed", "Steps are taken to share one graph; several GPUs or models have their own.")
        )
    for name in changes:
        if context.prefix and (read := respelled(name, found.producer)) != name:
            notices.append(Notice("variable_respelled", f"This build reads {read}, so {name} was taken as that."))
    return tuple(notices)
