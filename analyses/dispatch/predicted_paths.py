"""Which path each execution would take under other settings, with gate and up fused or parted to match."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from moetrace.analyses.dispatch.fit import NODE_COLUMNS, node_of
from moetrace.analyses.run.model import Model
from moetrace.parsers.schemas import SCHEMAS, conform
from moetrace.rules.cuda.ladder import decide, fuses_gate_up
from moetrace.rules.cuda.node import Setup

_CASE = (*NODE_COLUMNS, "role", "forced", "path", "variant", "reason", "failed", "mmvq_max", "eligible")


def with_matrix_shapes(decisions: pl.DataFrame, model: Model) -> pl.DataFrame:
    """No line of ggml has the shape of an expert, which decides the float paths. The model's load lines do."""
    embedding, hidden = model.n_embd, model.n_ff
    if embedding is None or hidden is None:
        return decisions
    is_down, merged = pl.col("role") == "down", (pl.col("role") == "gate_up") & ~pl.col("fused")
    return decisions.with_columns(
        pl.col("rows").fill_null(pl.when(is_down).then(embedding).when(merged).then(2 * hidden).otherwise(hidden)),
        pl.col("k").fill_null(pl.when(is_down).then(hidden).otherwise(embedding)),
    )


def ran_unfused(decisions: pl.DataFrame, setup: Setup) -> bool:
    """Whether a gate and up ran apart that the rules would fuse: fusion was off, or the graph's form forbids it."""
    rows = decisions.select(_CASE).unique().drop_nulls(["type", "width"]).iter_rows(named=True)
    return any(_is_half_of_pair(row) and fuses_gate_up(node_of(row), setup) for row in rows)


def decided_again(decisions: pl.DataFrame, old: Setup, new: Setup) -> pl.DataFrame:
    cases = decisions.select(_CASE).unique(maintain_order=True)
    rows = cases.rows(named=True)
    may_fuse = not ran_unfused(decisions, old)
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
        is_pair = row["role"] == "gate_up"  # the others fused only a bias
        row, factor = row | {"fused": False, "role": None if is_pair else row["role"]}, 1 + is_pair
    elif may_fuse and fused_now and _is_half_of_pair(row):
        row, factor = row | {"fused": True, "role": "gate_up"}, {"gate": 1, "up": 0}.get(row["role"], 0.5)
    was, now = decide(node, old), decide(node_of(row), new)
    if was == now and factor == 1:  # it stays as observed, so that no change predicts just what was explained
        return row | {"factor": factor}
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
