"""One sequence of executions and steps out of the log's and the trace's."""

from dataclasses import dataclass, field

import polars as pl

from moetrace.analyses.executions import matching
from moetrace.analyses.executions.from_log import Logged
from moetrace.analyses.executions.from_trace import Traced
from moetrace.analyses.executions.totals import with_steady
from moetrace.parsers.schemas import SCHEMAS, conform

_ROW = pl.Schema(dict(SCHEMAS["executions"]) | dict.fromkeys(("first", "last", "own_id", "own_step"), pl.Int64()))
_SEEN_BEST_IN_TRACE = ("mode", "device")
_SAME_IN_A_KIND = ("type", "top_k", "n_experts", "reason", "failed", "forced", "mmvq_max", "eligible")
_TIMES = (pl.min("start_ns"), pl.max("end_ns"), pl.when(pl.count("gpu_ns") > 0).then(pl.sum("gpu_ns")))


@dataclass(frozen=True)
class Joined:
    """`notes` are (code, count, of). Where the runs differ, `strangers` are the traced executions."""

    executions: pl.DataFrame
    steps: pl.DataFrame
    notes: list[tuple[str, int | None, int | None]] = field(default_factory=list)
    strangers: pl.DataFrame | None = None


def join(logged: Logged | None, traced: Traced, hides_graphs: bool) -> Joined:
    trace_rows = conform(traced.executions, _ROW).with_row_index("trace_row")
    if logged is None:
        return Joined(*_from_trace_alone(trace_rows, traced.steps))
    log_rows = conform(logged.executions(), _ROW).with_row_index("log_row")
    if trace_rows.is_empty():
        foreign = not hides_graphs and not traced.lanes.kernels.is_empty()
        return _unjoined(logged, log_rows, trace_rows, "different_runs" if foreign else "untimed")
    # Replays whose capture the log lacks: the kernels tell more of them than the graph lines.
    told = log_rows.filter(pl.col("fused").is_not_null() | logged.interleaved)
    log_side, trace_side = matching.comparable(told, trace_rows.with_columns(hides_graphs=hides_graphs))
    matches = matching.Matches() if logged.interleaved else matching.by_order(log_side, trace_side)
    processes, matched = trace_rows["pid"].n_unique(), sum(pairs.height for pairs in matches.pairs)
    if matches.runs and (len(matches.runs) == processes or matched == log_side.height):
        return _aligned(logged, log_rows if hides_graphs else told, trace_rows, traced.steps, matches)
    several_writers = logged.interleaved or processes > 1 or trace_rows["device"].n_unique() > 1
    if log_side.is_empty() or (several_writers and _share_kinds(log_side, trace_side)):
        executions, steps = _from_trace_alone(_with_facts_of_kind(trace_rows, log_side, trace_side), traced.steps)
        return Joined(executions, steps, [("joined_by_kind", processes, None)] if log_side.height else [])
    return _unjoined(logged, log_rows, trace_rows, "different_runs")


def _from_trace_alone(rows: pl.DataFrame, steps: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    steps = steps.with_columns(run=pl.col("pid").rank("dense").cast(pl.Int64) - 1)
    return _renumbered(rows, steps.sort("start_ns", maintain_order=True, nulls_last=True))


def _unjoined(logged: Logged, log_rows: pl.DataFrame, trace_rows: pl.DataFrame, code: str) -> Joined:
    strangers = trace_rows.drop_nulls("first").with_columns(step=None)
    if logged.interleaved:
        steady = logged.executions().select("steady", "shape")
        return Joined(log_rows.hstack(steady), SCHEMAS["steps"].to_frame(), [(code, None, None)], strangers)
    return Joined(*_renumbered(log_rows, logged.steps), [(code, None, None)], strangers)


def _share_kinds(log_side: pl.DataFrame, trace_side: pl.DataFrame) -> bool:
    """Lines parted from their dispatch line look fused, so only path, variant and width are compared."""
    kinds = [
        set(side.filter(path="mmvq").select("variant", "width").unique().iter_rows()) | set(side["path"].unique())
        for side in (log_side, trace_side)
    ]
    return kinds[0] <= kinds[1] or kinds[1] <= kinds[0]


def _with_facts_of_kind(rows: pl.DataFrame, log_side: pl.DataFrame, trace_side: pl.DataFrame) -> pl.DataFrame:
    """Gives each traced execution what all logged ones of its kind agree on, and one of their lines."""
    agreed = (
        pl.when(pl.col(name).drop_nulls().n_unique() == 1).then(pl.col(name).drop_nulls().first())
        for name in _SAME_IN_A_KIND
    )
    of_kind = log_side.group_by("kind").agg(*agreed, pl.first("file", "mmvq_line"))
    found = trace_side.select("trace_row", "kind").join(of_kind, on="kind").drop("kind")
    merged = rows.join(found, on="trace_row", how="left", maintain_order="left")
    return merged.select(
        pl.coalesce(name, f"{name}_right") if f"{name}_right" in merged else name for name in rows.columns
    )


def _aligned(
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
    both = log_rows.join(trace_rows.drop_nulls("log_row"), on="log_row", how="left", maintain_order="left").select(
        *(
            pl.coalesce(*(f"{name}_right", name)[:: 1 if name in _SEEN_BEST_IN_TRACE else -1]).alias(name)
            for name in _ROW
            if name != "source"
        ),
        source=pl.when(pl.col("first_right").is_null()).then("source").otherwise(pl.lit("both")),
        after="log_row",
    )
    only_traced = trace_rows.filter(pl.col("log_row").is_null())
    only_traced = _with_captured_decisions(only_traced, both).with_columns(
        step=pl.coalesce("log_step", pl.col("step") + offset)
    )
    rows = pl.concat([both, only_traced.select(both.columns)]).sort("after", maintain_order=True)
    links = trace_rows.group_by("step").agg(pl.first("log_step"))
    steps = _joined_steps(logged.steps, trace_steps.join(links, on="step"), matches.runs)
    steps = rows.select("step").unique(maintain_order=True).join(steps, on="step", maintain_order="left")
    notes = [
        ("untimed", both["first"].null_count(), both.height),
        ("unlogged", only_traced.height, trace_rows.height),
        ("ambiguous_offset", int(matches.ambiguous), None),
    ]
    return Joined(*_renumbered(rows, steps), [note for note in notes if note[1]])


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
            pl.col("step") + log_steps.height,
            pl.coalesce("shape", -pl.col("traced_shape").rank("dense").cast(pl.Int64)),
            run=pl.col("pid").replace_strict(runs, default=other_run, return_dtype=pl.Int64),
        )
    )
    return pl.concat(conform(steps, SCHEMAS["steps"]) for steps in (joined, rest))


def _renumbered(rows: pl.DataFrame, steps: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Numbers steps and shapes in the order of `steps`, and gives each execution what its step knows."""
    launched_graph = pl.col("mode").fill_null(pl.when(pl.col("pid").is_not_null()).then(pl.lit("replay")))
    rows, steps = rows.with_columns(launched_graph), steps.with_columns(launched_graph) if "pid" in steps else steps
    sizes = rows.group_by("step").agg(pl.max("width"), executions=pl.len())
    steps = steps.drop("width", "executions", strict=False).with_columns(
        pl.col("step").cast(pl.Int64), number=pl.int_range(pl.len())
    )
    steps = steps.join(sizes, on="step", how="left", maintain_order="left").with_columns(
        pl.col("executions").fill_null(0), shape=pl.min("number").over("shape").rank("dense").cast(pl.Int64) - 1
    )
    steps = with_steady(steps)
    of_step = steps.select("step", "number", "shape", "steady", pl.col("run").cast(pl.Int64))
    rows = (
        conform(rows, _ROW)
        .drop("run")
        .join(of_step, on="step", maintain_order="left")
        .sort("number", maintain_order=True)
    )
    return rows.with_columns(step="number"), conform(steps.with_columns(step="number"), SCHEMAS["steps"])
