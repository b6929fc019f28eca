"""The `passes` frame, and the pass of each step."""

from dataclasses import dataclass

import polars as pl

from moetrace.analyses.frames import Frames
from moetrace.analyses.passes import from_probe, from_steps, from_trace, roles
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
    probed = from_probe.passes(frames) if frames.probe_passes.height else None
    if frames.kernels.is_empty() and frames.hidden_graphs.is_empty():
        return Found(empty("passes") if probed is None else _finished(probed.with_row_index("id")), steps)
    work = Work(frames.kernels, frames.hidden_graphs)
    found = with_openings(work, handovers(work, frames.copies))
    marked = from_probe.marked_starts(frames, work)
    unmarked = found.filter("opens", ~pl.col("pid").is_in(marked["pid"].implode()))["position"]
    is_ggml = frames.kernels.is_empty() or len(work.positions("norm"))
    opened = pl.concat([marked["first"], unmarked if is_ggml else unmarked.clear()])
    if opened.is_empty() or from_steps.is_own(frames):
        rows = from_steps.passes(frames)
        owners = steps["step"].replace_strict(rows["step"], rows["id"], default=None, return_dtype=pl.Int64)
        return Found(conform(rows, SCHEMAS["passes"]), steps.with_columns(pass_id=owners))
    starts = pl.concat([opened, work.rows["pid"].arg_unique().cast(pl.Int64)]).unique().sort()
    rows = from_trace.measured(work, found, starts, frames.api_calls)
    rows = rows.join(marked, on=("pid", "first"), how="left", maintain_order="left")
    rows = _completed(roles.with_models(rows).filter(~_is_cut(opened))).sort("start_ns").with_row_index("id")
    tells_memory = frames.copies["source_memory"].count() > 0
    rows = rows.with_columns(pl.when(tells_memory).then("pageable_bytes"), warm_up=False, source=pl.lit("trace"))
    passes = _finished(rows if probed is None else from_probe.joined(rows, probed))
    return Found(passes, steps.with_columns(pass_id=_owners(rows, _first_kernels(work, steps))))


def _finished(rows: pl.DataFrame) -> pl.DataFrame:
    return conform(roles.with_phases(rows), SCHEMAS["passes"])


def _owners(rows: pl.DataFrame, positions: pl.Series) -> pl.Series:
    """The id of the pass that holds each kernel."""
    ordered = rows.select("id", "first", "stop").sort("first")
    reached = ordered["first"].search_sorted(positions.fill_null(-1), "right")
    holder = ordered.clear(1).vstack(ordered)[reached]
    return holder.select(pl.when(positions < pl.col("stop")).then("id").cast(pl.Int64)).to_series()


def _first_kernels(work: Work, steps: pl.DataFrame) -> pl.Series:
    """Null for a step that only the log has."""
    kernels = work.rows.select("pid", "device", "start_ns", position=pl.int_range(pl.len()))
    kernels = kernels.filter(pl.col("start_ns").is_in(steps["start_ns"].implode())).unique(
        ["pid", "device", "start_ns"]
    )
    return steps.join(kernels, on=("pid", "device", "start_ns"), how="left", maintain_order="left")["position"]


def _is_cut(opened: pl.Series) -> pl.Expr:
    """A trace that was started late opens somewhere in a pass."""
    leads = pl.col("pid").is_first_distinct() & ~pl.col("loaded") & pl.col("probe_pass").is_null()
    whole = pl.col("routers") >= pl.col("routers").shift(-1).over(_MODEL)
    seen_opening = pl.col("first").is_in(opened.implode())
    return leads & ~pl.when(seen_opening).then(whole.fill_null(True)).otherwise(whole & (pl.col("routers") > 0))


def _completed(rows: pl.DataFrame) -> pl.DataFrame:
    """What one pass does not show follows from the others of its model."""

    def by_size(column: str, size: str, *alike: str) -> pl.Expr:
        same = pl.when(pl.col(size).is_not_null()).then(pl.min(column).over(*_MODEL, size))
        return pl.coalesce(same, pl.col(size) // (pl.col(size) // pl.col(column)).min().over(*_MODEL, *alike))

    positions = pl.when("hidden").then(pl.col("smallest_input") // 4)
    layers = pl.max("routers").over(_MODEL)
    seen = pl.when(~pl.col("hidden")).then("routers")
    on_gpu = seen.fill_null(seen.max().over(*_MODEL, "starts_on_cpu"))
    return rows.with_columns(
        width=pl.coalesce("width", by_size("width", "opening_bytes", "starts_on_cpu"), positions),
        outputs=pl.coalesce("outputs", by_size("outputs", "read_bytes")),
        cpu_expert_layers=pl.col("cpu_expert_layers") + pl.when("starts_on_cpu").then(layers - on_gpu).otherwise(0),
    )
