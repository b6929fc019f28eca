"""The `passes` frame, and the pass of each step."""

from dataclasses import dataclass

import polars as pl

from moetrace.analyses.frames import Frames
from moetrace.analyses.passes import from_steps, from_trace, roles
from moetrace.analyses.passes.boundaries import with_openings
from moetrace.analyses.passes.handovers import handovers
from moetrace.analyses.passes.work import Work
from moetrace.parsers.schemas import SCHEMAS, conform, empty

_MODEL = ("pid", "model")


@dataclass(frozen=True)
class Found:
    passes: pl.DataFrame
    steps: pl.DataFrame


def find(frames: Frames) -> Found:
    steps = frames.steps
    if frames.kernels.is_empty() and frames.hidden_graphs.is_empty():
        return Found(empty("passes"), steps)
    work = Work(frames.kernels, frames.hidden_graphs)
    found = with_openings(work, handovers(work, frames.copies))
    opened = found.filter("opens")["position"]
    if opened.is_empty() or from_steps.is_own(frames):
        rows = from_steps.passes(frames)
        owners = steps["step"].replace_strict(rows["step"], rows["id"], default=None, return_dtype=pl.Int64)
        return Found(conform(rows, SCHEMAS["passes"]), steps.with_columns(pass_id=owners))
    starts = pl.concat([opened, work.rows["pid"].arg_unique().cast(pl.Int64)]).unique().sort()
    rows = from_trace.measured(work, found, starts, frames.api_calls)
    rows = rows.filter(~_is_cut(opened))
    rows = roles.with_models(rows).sort("start_ns").with_columns(id=pl.int_range(pl.len()), source=pl.lit("trace"))
    rows = roles.with_phases(_completed(rows))
    by_position = rows.select("id", "first", "stop").sort("first")
    owners = (
        _first_kernels(work, steps)
        .fill_null(-1)
        .to_frame("first")
        .with_row_index()
        .sort("first")
        .join_asof(by_position, on="first")
    )
    owners = owners.sort("index").select(pass_id=pl.when(pl.col("first") < pl.col("stop")).then("id"))
    return Found(conform(rows, SCHEMAS["passes"]), steps.with_columns(owners))


def _first_kernels(work: Work, steps: pl.DataFrame) -> pl.Series:
    """Null for a step that only the log has."""
    kernels = work.rows.select("pid", "device", "start_ns", position=pl.int_range(pl.len()))
    kernels = kernels.filter(pl.col("start_ns").is_in(steps["start_ns"].implode())).unique(
        ["pid", "device", "start_ns"]
    )
    return steps.join(kernels, on=("pid", "device", "start_ns"), how="left", maintain_order="left")["position"]


def _is_cut(opened: pl.Series) -> pl.Expr:
    """A trace that was started late opens somewhere in a pass."""
    leads = pl.col("pid").is_first_distinct() & ~pl.col("loaded")
    whole = pl.col("routers") >= pl.col("routers").shift(-1).over("pid")
    seen_opening = pl.col("first").is_in(opened.implode())
    return leads & ~pl.when(seen_opening).then(whole.fill_null(True)).otherwise(whole & (pl.col("routers") > 0))


def _completed(rows: pl.DataFrame) -> pl.DataFrame:
    """What one pass does not show follows from the others of its model."""

    def rescaled(column: str, size: str) -> pl.Expr:
        per_token = (pl.col(size) // pl.when(~pl.col("hidden")).then(column)).min().over(_MODEL)
        return pl.when("hidden").then(pl.coalesce(pl.col(size) // per_token, column)).otherwise(column)

    layers = pl.max("routers").over(_MODEL)
    skipped = pl.when("starts_on_cpu", ~pl.col("hidden")).then(layers - pl.col("routers")).otherwise(0)
    return rows.with_columns(
        width=rescaled("width", "opening_bytes").fill_null(pl.when("hidden").then(pl.col("smallest_input") // 4)),
        outputs=rescaled("outputs", "read_bytes"),
        cpu_expert_layers=pl.col("cpu_expert_layers") + skipped,
    )
