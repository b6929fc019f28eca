"""Steps and executions from a trace alone."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from moetrace.analyses.executions import ggml_kernels, own_kernels, trace_steps
from moetrace.analyses.executions.host_calls import HostCalls, launch_key
from moetrace.analyses.executions.lanes import Lanes, arrange
from moetrace.parsers.schemas import DECISION, conform

_TIMED = ("first", "last", "start_ns", "end_ns", "kernels", "gpu_ns")
_EXECUTION = pl.Schema(
    dict(DECISION) | dict.fromkeys(("pid", "device", "step", "own_id", "own_step", *_TIMED), pl.Int64())
)


@dataclass(frozen=True)
class Traced:
    """An execution holds the kernels from position `first` to `last` of `lanes`; those of a hidden graph hold none."""

    lanes: Lanes
    executions: pl.DataFrame
    steps: pl.DataFrame

    def labelled_kernels(self, executions: pl.DataFrame) -> pl.DataFrame:
        """The kernels with their `stage` and the `id` of their row of `executions`."""
        timed = executions.drop_nulls("first")
        members = (
            timed.select("id", position=pl.int_ranges("first", pl.col("last") + 1)).explode("position").drop_nulls()
        )
        order, kernels = self.lanes.order[members["position"]], self.lanes.kernels
        stages = self.lanes.names["stage"].fill_null("matmul").gather(order["name"])  # cuBLAS has many names
        member = pl.repeat(None, kernels.height, dtype=pl.UInt32, eager=True)
        member = member.scatter(order["row"], pl.int_range(members.height, eager=True))
        return kernels.with_columns(execution_id=members["id"].gather(member), stage=stages.gather(member))


def read(frames: Mapping[str, pl.DataFrame], stated: Mapping[str, int]) -> Traced:
    """`stated` holds the model's `n_layer` and `n_expert_used`, where a log gives them."""
    lanes, calls = arrange(frames["kernels"]), HostCalls(frames["api_calls"])
    found = conform(ggml_kernels.find(lanes, calls, stated.get("n_expert_used")), _EXECUTION)
    if "own" in lanes.names["family"]:
        found = pl.concat([found, conform(own_kernels.find(lanes, frames["ranges"], calls), _EXECUTION)])
    executions = trace_steps.numbered(_timed(found, lanes), calls)
    executions = _with_model_shape(executions, lanes, stated.get("n_layer"))
    steps = trace_steps.steps(executions, lanes.kernels, calls)
    if not frames["hidden_graphs"].is_empty():
        hidden = trace_steps.hidden_steps(frames["hidden_graphs"], steps, calls)
        copied = executions.drop(*_TIMED, "mode", "key", "own_id", "own_step").rename({"step": "like"})
        filled = hidden.select("step", "like", "mode", "key").join(copied, on="like", maintain_order="left_right")
        executions = pl.concat([executions, filled], how="diagonal").sort("key", maintain_order=True)
        steps = pl.concat([steps, hidden], how="diagonal").sort("key", maintain_order=True)
    return Traced(lanes, conform(executions.with_columns(source=pl.lit("trace")), _EXECUTION), steps)


def _timed(found: pl.DataFrame, lanes: Lanes) -> pl.DataFrame:
    first, last = found["first"], found["last"]
    durations = lanes.column("duration_ns")
    running, head, tail = durations.cum_sum(), lanes.at(first), lanes.at(last)
    return found.with_columns(
        *head.select("pid", "device", "start_ns", in_graph=pl.col("graph_node_id").is_not_null()),
        key=launch_key(head["pid"], head["correlation_id"]),
        end_ns=tail["start_ns"] + durations.gather(last),
        kernels=last - first + 1,
        gpu_ns=running.gather(last) - running.gather(first) + durations.gather(first),
    )


def _with_model_shape(executions: pl.DataFrame, lanes: Lanes, layers: int | None) -> pl.DataFrame:
    """A layer's executions follow its router. They are numbered only in a step that holds every layer of the model."""

    def the_only(column: str) -> pl.Expr:
        known = pl.col(column)
        return known.fill_null(pl.when(known.min() == known.max()).then(known.min()).over("pid"))

    layer_of = ("step", "router")
    routers = lanes.positions("router").search_sorted(executions["first"])
    rows = executions.with_columns(the_only("top_k"), the_only("n_experts"), router=routers)
    rows = rows.with_columns(members=pl.len().over(layer_of), index=pl.int_range(pl.len()).over(layer_of))
    whole_layer = (pl.col("router") > 0) & pl.col("members").is_between(2, 3)
    is_last = pl.col("index") == pl.col("members") - 1
    is_down = (pl.col("ne11") > 1) | (whole_layer & is_last)
    opens_layer = pl.col("index") == 0
    numbered = whole_layer & opens_layer.sum().over("step").eq_missing(layers)
    return rows.with_columns(
        pl.col("ne11").fill_null(pl.when(whole_layer).then(pl.when(is_last).then("top_k").otherwise(1))),
        pl.col("layer").fill_null(pl.when(numbered).then(opens_layer.cum_sum().over("step").cast(pl.Int64) - 1)),
        role=pl.when(is_down)
        .then(pl.lit("down"))
        .when(pl.col("fused") | (whole_layer & (pl.col("members") == 2)))
        .then(pl.lit("gate_up")),
    )
