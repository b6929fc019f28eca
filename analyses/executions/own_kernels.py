"""Finds the executions of the instrumented kernels. Their NVTX ranges carry the id of the telemetry line."""

import polars as pl

from moetrace.analyses.executions.host_calls import HostCalls
from moetrace.analyses.executions.lanes import Lanes

DOMAIN = "moetrace"
_NUMBERS = ("id", "layer", "width", "top_k", "fused", "step", "capture")
_WORDS = ("type", "path", "variant")
_OF_NODE = ("own_id", "node", "layer", "width", "top_k", "fused", *_WORDS)
_LAUNCH = ("pid", "correlation_id")


def find(lanes: Lanes, ranges: pl.DataFrame, calls: HostCalls) -> pl.DataFrame:
    """The `first` and `last` position of each execution, and what its range says; without one, what its names say."""
    labels = _labels(ranges)
    kernels = _kernels(lanes, labels)
    kernels = _with_captured_nodes(kernels, labels, calls)
    stage = pl.col("stage")
    # Without a range: an execution ends with its matmul, fixup or scatter. Shards repeat the MMQ matmul.
    ended = (
        stage.shift().is_in(["matmul", "fixup"]) & (pl.col("path").shift() != "sync_fallback")
        | pl.col("closes").shift()
    )
    continues = (stage == "fixup") | ((stage == "matmul") & (pl.col("path") == "mmq")) | pl.col("closes")
    labelled = pl.col("node_range").is_not_null() | pl.col("node_range").shift().is_not_null()
    new_launch = pl.col("in_graph") & (pl.col("correlation_id") != pl.col("correlation_id").shift())
    starts = (
        pl.when(labelled)
        .then(pl.col("node_range").ne_missing(pl.col("node_range").shift()))
        .otherwise(ended & ~continues)
    )
    starts = (starts | new_launch | (pl.col("lane") != pl.col("lane").shift())).fill_null(True)
    executions = kernels.group_by(starts.cum_sum().alias("execution"), maintain_order=True).agg(
        pl.first("node_range", "own_step"),
        pl.col(*_WORDS).drop_nulls().last(),
        first=pl.first("position"),
        last=pl.last("position"),
        fused=pl.col("fusion").any(),
    )
    of_range = labels.select(pl.col(_OF_NODE).gather(executions["node_range"]))
    from_names = [of_range[name].fill_null(executions[name]) for name in ("fused", *_WORDS)]
    return (
        executions.with_columns(*of_range).with_columns(from_names).drop_nulls("path").drop("execution", "node_range")
    )


def _labels(ranges: pl.DataFrame) -> pl.DataFrame:
    """The fields of our ranges, by range id. A node or launch has the step of the range around it."""
    text = pl.when(pl.col("domain") == DOMAIN).then("name")
    head = text.str.replace(" name=.*", "")
    labels = ranges.select(
        "pid",
        "tid",
        "start_ns",
        "duration_ns",
        "parent_id",
        *(head.str.extract(rf" {key}=(-?[0-9]{{1,18}})\b").cast(pl.Int64).alias(key) for key in _NUMBERS),
        *(head.str.extract(rf" {key}=(\S+)").alias(key) for key in _WORDS),
        node=text.str.extract(" name=(.*)"),
    )
    return labels.rename({"id": "own_id"}).with_columns(
        pl.col("fused") == 1,
        own_step=pl.col("step").gather("parent_id"),
        node_range=pl.when(pl.col("own_id").is_not_null()).then(pl.int_range(pl.len())),
    )


def _kernels(lanes: Lanes, labels: pl.DataFrame) -> pl.DataFrame:
    positions = lanes.positions("own", "own_scatter")
    kernels = positions.to_frame().hstack(lanes.at(positions))
    return kernels.with_columns(
        *labels.select(pl.col("node_range", "own_step", "capture").gather(kernels["range_id"])),
        lane=lanes.order["lane"].gather(positions),
        in_graph=pl.col("graph_node_id").is_not_null(),
        closes=pl.col("family") == "own_scatter",
    )


def _with_captured_nodes(kernels: pl.DataFrame, labels: pl.DataFrame, calls: HostCalls) -> pl.DataFrame:
    """Ranges are not replayed. A graph runs its kernels in the order in which the capturing step launched them."""
    if not kernels["capture"].count():
        return kernels
    nodes = labels.drop_nulls("node_range").select(
        "pid", "tid", "start_ns", "node_range", capture="own_step", end_ns=pl.col("start_ns") + pl.col("duration_ns")
    )
    graph = ("pid", "capture")
    captured = (
        calls.of_kind("launch")
        .join_asof(
            nodes.join(kernels.select(graph).unique(), on=graph, maintain_order="left"),
            on="start_ns",
            by=("pid", "tid"),
            check_sortedness=False,
        )
        .filter(pl.col("start_ns") <= pl.col("end_ns"))
        .select(*graph, captured="node_range", index=pl.int_range(pl.len()).over(graph), count=pl.len().over(graph))
    )
    numbered = kernels.with_columns(index=pl.int_range(pl.len()).over(_LAUNCH), count=pl.len().over(_LAUNCH))
    found = numbered.join(captured, on=[*graph, "index", "count"], how="left", maintain_order="left")
    return found.with_columns(pl.coalesce("node_range", "captured"))
