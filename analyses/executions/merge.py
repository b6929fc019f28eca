"""One sequence of executions and steps out of a log and a trace that were lined up."""

import polars as pl

from moetrace.analyses.executions import matching
from moetrace.analyses.executions.from_log import Logged
from moetrace.analyses.executions.numbering import ROW, Joined, renumbered
from moetrace.parsers.schemas import SCHEMAS, conform

_SEEN_BEST_IN_TRACE = ("mode", "device")
_TIMES = (pl.min("start_ns"), pl.max("end_ns"), pl.when(pl.count("gpu_ns") > 0).then(pl.sum("gpu_ns")))


def merged(
    logged: Logged,
    log_rows: pl.DataFrame,
    trace_rows: pl.DataFrame,
    trace_steps: pl.DataFrame,
    matches: matching.Matches,
) -> Joined:
    pairs = pl.concat(matches.pairs)
    trace_rows = trace_rows.join(pairs, on="trace_row", how="left", maintain_order="left")
    # A hidden graph's executions are a copy of another step's; the log knows them better.
    trace_rows = trace_rows.filter(
        pl.col("first").is_not_null() | pl.col("log_row").is_not_null() | ~pl.col("pid").is_in(list(matches.runs))
    )
    step_of_row = log_rows.select("log_row", log_step="step")
    trace_rows = trace_rows.join(step_of_row, on="log_row", how="left", maintain_order="left").with_columns(
        log_step=pl.col("log_step").forward_fill().backward_fill().over("step"),
        after=pl.col("log_row").forward_fill().over("pid"),
    )
    offset = logged.steps.height
    trace_rows = trace_rows.with_columns(pl.col("step") + offset)
    trace_first: tuple[str, ...] = _SEEN_BEST_IN_TRACE
    if logged.estimated:
        trace_rows, trace_first = trace_rows.with_columns(log_step=pl.lit(None, pl.Int64)), (*trace_first, "step")

    def best(name: str) -> pl.Expr:
        traced = f"{name}_right"
        return (pl.coalesce(traced, name) if name in trace_first else pl.coalesce(name, traced)).alias(name)

    both = log_rows.join(trace_rows.drop_nulls("log_row"), on="log_row", how="left", maintain_order="left").select(
        *(best(name) for name in ROW if name != "source"),
        source=pl.when(pl.col("first_right").is_null()).then("source").otherwise(pl.lit("both")),
        after="log_row",
    )
    only_traced = trace_rows.filter(pl.col("log_row").is_null())
    only_traced = _with_captured_decisions(only_traced, both).with_columns(step=pl.coalesce("log_step", "step"))
    rows = pl.concat([both, only_traced.select(both.columns)]).sort("after", maintain_order=True)
    links = trace_rows.group_by("step").agg(pl.first("log_step"))
    steps = _joined_steps(
        logged.steps, trace_steps.with_columns(pl.col("step") + offset).join(links, on="step"), matches.runs
    )
    steps = rows.select("step").unique(maintain_order=True).join(steps, on="step", maintain_order="left")
    notes = [
        ("untimed", both["first"].null_count(), both.height),
        ("unlogged", only_traced.height, trace_rows.height),
        ("ambiguous_offset", int(matches.ambiguous), None),
    ]
    return Joined(*renumbered(rows, steps), [note for note in notes if note[1]])


def _with_captured_decisions(only_traced: pl.DataFrame, both: pl.DataFrame) -> pl.DataFrame:
    """Where a log ends before the trace, its process goes on deciding the same work in the same way."""
    work = ("pid", "type", "width", "path", "variant")
    names = ("reason", "failed", "forced", "mmvq_max")
    known = both.group_by(work).agg(pl.when(pl.col(name).n_unique() == 1).then(pl.first(name)) for name in names)
    return only_traced.drop(names).join(known, on=work, how="left", nulls_equal=True, maintain_order="left")


def _joined_steps(log_steps: pl.DataFrame, trace_steps: pl.DataFrame, runs: dict[int, int]) -> pl.DataFrame:
    """The log's steps with the trace's times and modes, then the steps that only the trace has."""
    log_steps = conform(log_steps, SCHEMAS["steps"]).select("step", "run", "shape", "mode", "file", "line")
    linked = trace_steps.drop_nulls("log_step")
    timed = linked.group_by(step="log_step").agg(
        *_TIMES, pl.first("pid", "device"), seen=pl.first("mode"), traced_shape=pl.first("shape")
    )
    joined = log_steps.join(timed, on="step", how="left", maintain_order="left").with_columns(
        mode=pl.coalesce("seen", "mode")
    )
    shapes = joined.drop_nulls("traced_shape").group_by("traced_shape").agg(pl.first("shape"))
    other_run = pl.col("pid").rank("dense").cast(pl.Int64) + log_steps["run"].max()
    rest = (
        trace_steps.filter(pl.col("log_step").is_null())
        .rename({"shape": "traced_shape"})
        .join(shapes, on="traced_shape", how="left")
        .with_columns(
            pl.coalesce("shape", -pl.col("traced_shape").rank("dense").cast(pl.Int64)),
            run=pl.col("pid").replace_strict(runs, default=other_run, return_dtype=pl.Int64),
        )
    )
    return pl.concat(conform(steps, SCHEMAS["steps"]) for steps in (joined, rest))
