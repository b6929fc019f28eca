"""Groups a trace's executions into steps: a graph launch, or the eager work between two waits of the host."""

import polars as pl

from moetrace.analyses.executions.host_calls import HostCalls, launch_key

_FALLBACK_WAITS = 2


def numbered(executions: pl.DataFrame, calls: HostCalls) -> pl.DataFrame:
    """In the order of launch, with `step` and `mode`."""
    rows = executions.sort("key", "start_ns")
    rows = rows.with_columns(waits=calls.before("wait", rows["key"]), mode=graph_mode(rows["key"], calls))
    in_graph = pl.col("in_graph")

    def changes(column: str) -> pl.Expr:
        return pl.col(column).ne_missing(pl.col(column).shift())

    waited = pl.col("waits").diff() > (pl.col("path") == "sync_fallback") * _FALLBACK_WAITS
    eager_start = pl.when(pl.col("own_step").is_null()).then(waited).otherwise(changes("own_step"))
    starts = (
        changes("pid")
        | changes("device")
        | changes("in_graph")
        | pl.when(in_graph).then(changes("key")).otherwise(eager_start)
    )
    return rows.with_columns(
        step=starts.fill_null(True).cum_sum().cast(pl.Int64) - 1,
        mode=pl.when(in_graph).then("mode").otherwise(pl.lit("eager")),
    )


def graph_mode(keys: pl.Series, calls: HostCalls) -> pl.Series:
    """A launch is its graph's first when a graph was set up since the launch before. Null if the trace starts there."""
    setup, launch, wait = (calls.nearest(kind, keys) for kind in ("graph_setup", "graph_launch", "wait"))
    starts_trace = (setup == launch) & (launch == wait)
    return pl.Series(["replay", "capture"]).gather((setup > launch).cast(pl.UInt32).set(starts_trace, None))


def steps(executions: pl.DataFrame, kernels: pl.DataFrame, calls: HostCalls) -> pl.DataFrame:
    """The times cover all of a step's kernels, dense ones too. `from_key` and `to_key` bound its API calls."""
    position = pl.int_range(pl.len()).over("step")
    if "pass" in executions:  # equal splits of one pass are different graphs
        position += (pl.col("step") - pl.min("step").over("pass")) * executions.height
    rows = (
        executions.with_columns(shape=pl.struct("device", "type", "width", position).hash())
        .group_by("step", maintain_order=True)
        .agg(pl.first("pid", "device", "mode", "key"), pl.sum("shape"), pl.max("width"), last_key=pl.last("key"))
    )
    eager = pl.col("mode").eq_missing("eager")
    opened = pl.max_horizontal(calls.nearest("wait", rows["key"]), pl.col("last_key").shift() + 1)
    rows = rows.with_columns(
        from_key=pl.when(eager).then(opened).otherwise("key"),
        to_key=pl.when(eager).then(calls.nearest("wait", rows["last_key"], after=True)).otherwise("key"),
    )
    owner = rows["from_key"].search_sorted(keys := launch_key(kernels["pid"], kernels["correlation_id"]), "right")
    owners = rows.select(pl.col("step", "device", "to_key").gather((owner.cast(pl.Int64) - 1).set(owner == 0, None)))
    times = (
        kernels.select("start_ns", "duration_ns", step=owners["step"])
        .filter((keys <= owners["to_key"]) & owners["device"].eq_missing(kernels["device"]))
        .group_by("step")
        .agg(
            pl.min("start_ns"), end_ns=(pl.col("start_ns") + pl.col("duration_ns")).max(), gpu_ns=pl.sum("duration_ns")
        )
    )
    rows = rows.join(times, on="step", how="left", maintain_order="left").drop("last_key")
    return rows.with_columns(merges_steps=eager & (not calls.known))


def hidden_steps(hidden: pl.DataFrame, seen: pl.DataFrame, calls: HostCalls) -> pl.DataFrame:
    """Graph launches that were traced without their kernels, each `like` the eager step that warmed its graph up.

    That is the latest one with as many launches as the capture had; null where the trace holds none.
    """
    rows = hidden.with_columns(key=launch_key(hidden["pid"], hidden["correlation_id"])).sort("key")
    ended = calls.nearest("end_capture", rows["key"])
    rows = rows.with_columns(
        mode=graph_mode(rows["key"], calls),
        launches=calls.before("launch", ended) - calls.before("launch", calls.nearest("begin_capture", ended)),
        end_ns=pl.col("start_ns") + pl.col("duration_ns"),
    )
    eager = seen.filter(mode="eager")
    launches = calls.before("launch", eager["to_key"]) - calls.before("launch", eager["from_key"])
    candidates = eager.select("pid", "device", "key", like="step", launches=launches)
    rows = rows.join_asof(candidates, on="key", by=("pid", "device", "launches"), check_sortedness=False)
    captured = pl.when(pl.col("mode") == "capture").then(pl.col("like").fill_null(-1))
    rows = rows.with_columns(like=captured.forward_fill().over("pid", "graph_id").replace(-1, None))
    rows = rows.join(seen.select("shape", "width", like="step"), on="like", how="left", maintain_order="left")
    return rows.select(
        *("pid", "device", "mode", "key", "width", "start_ns", "end_ns", "like"),
        pl.coalesce("shape", pl.col("graph_id").hash()),
        step=pl.int_range(pl.len()) + seen.height,
    )
