"""Steps and executions from a trace alone."""

from dataclasses import dataclass

import polars as pl

from moetrace.analyses.executions import ggml_kernels, ik_kernels, layers, own_kernels, trace_steps
from moetrace.analyses.executions.host_calls import HostCalls, launch_key
from moetrace.analyses.executions.lanes import Lanes, arrange
from moetrace.analyses.frames import Frames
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
        activates = pl.when(pl.col("family").is_in(["glu", "bias"])).then(pl.lit("activation"))
        stage = pl.coalesce("stage", activates, pl.lit("matmul"))  # cuBLAS has many names
        stages = self.lanes.names.select(stage).to_series().gather(order["name"])
        member = pl.repeat(None, kernels.height, dtype=pl.UInt32, eager=True)
        member = member.scatter(order["row"], pl.int_range(members.height, eager=True))
        return kernels.with_columns(execution_id=members["id"].gather(member), stage=stages.gather(member))


def read(frames: Frames, top_k: int | None, *, logged: bool) -> Traced:
    """`top_k` is the log's. Executions that are `logged` get their layers from their lines."""
    lanes, calls = arrange(frames.kernels), HostCalls(frames.api_calls)
    finder = ik_kernels if lanes.names["of_ik"].any() else ggml_kernels
    found = conform(finder.find(lanes, calls, top_k), _EXECUTION)
    if "own" in lanes.names["family"]:
        found = pl.concat([found, conform(own_kernels.find(lanes, frames.ranges, calls), _EXECUTION)])
    executions = trace_steps.numbered(_timed(found, lanes), calls)
    executions = executions.with_columns(_the_only("top_k"), _the_only("n_experts"))
    layout = layers.read_layout(frames)
    executions = layers.with_roles(executions, lanes, layout)
    if not logged and executions["layer"].has_nulls():
        executions = layers.with_layers(executions, lanes, frames, layout)
    steps = trace_steps.steps(executions, lanes.kernels, calls)
    if not frames.hidden_graphs.is_empty():
        hidden = trace_steps.hidden_steps(frames.hidden_graphs, steps, calls)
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


def _the_only(column: str) -> pl.Expr:
    known = pl.col(column)
    return known.fill_null(pl.when(known.min() == known.max()).then(known.min()).over("pid"))
