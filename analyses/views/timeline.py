"""Everything that has a time in a trace, as spans in lanes, each labelled with the decision behind it."""

import polars as pl

from moetrace.analyses.frames import Frames
from moetrace.analyses.views import MOST_ROWS
from moetrace.parsers.schemas import conform
from moetrace.rules.cuda.grouped import MAX_WIDTH, MIN_WIDTH
from moetrace.rules.errors import MoetraceError

DECISION = ("node", "layer", "type", "width", "path", "variant", "reason", "mode", "file", "line")
SCHEMA = pl.Schema(
    {"kind": pl.String, "pid": pl.Int64, "device": pl.Int64, "lane": pl.String, "name": pl.String}
    | dict.fromkeys(("start_ns", "duration_ns", "step"), pl.Int64)
    | {name: pl.Int64 if name in ("layer", "width", "line") else pl.String for name in DECISION}
    | {"stage": pl.String, "registers": pl.Int64, "bytes": pl.Int64}
)
_END = pl.col("start_ns") + pl.col("duration_ns")


def spans(frames: Frames) -> pl.LazyFrame:
    """`kind` is step, execution, kernel, copy, graph (its kernels were not traced), range or call."""
    length = (pl.col("end_ns") - pl.col("start_ns")).alias("duration_ns")
    stream = pl.format("stream {}", pl.col("stream").fill_null(0))
    executions = frames.executions.lazy()
    step = pl.concat_str(
        pl.format("step {}", "step"), "mode", pl.format("width {}", "width"), separator=", ", ignore_nulls=True
    )
    unnamed = pl.concat_str(pl.format("layer {}", "layer"), "role", "type", separator=" ", ignore_nulls=True)
    executions = executions.with_columns(node=pl.coalesce("node", unnamed.replace("", "expert matmul")))
    decided = executions.select(*DECISION, "step", execution_id="id")
    parts = {
        "step": frames.steps.lazy().with_columns(length, lane=pl.lit("steps"), name=step),
        "execution": executions.with_columns(length, lane=pl.lit("expert matmuls"), name="node"),
        "kernel": frames.kernels.lazy()
        .join(decided, on="execution_id", how="left")
        .with_columns(lane=stream, name=pl.coalesce("short_name", "name")),
        "copy": frames.copies.lazy().with_columns(lane=stream, name=pl.format("copy {}", "kind")),
        "graph": frames.hidden_graphs.lazy().with_columns(lane=pl.lit("graphs"), name=pl.lit("graph, kernels hidden")),
        "range": frames.ranges.lazy().with_columns(
            lane=pl.format("thread {} NVTX {}", pl.col("tid").fill_null(0), pl.col("depth").fill_null(0))
        ),
        "call": frames.api_calls.lazy().with_columns(
            lane=pl.format("thread {} CUDA calls", pl.col("tid").fill_null(0))
        ),
    }
    timed = (conform(rows.with_columns(kind=pl.lit(kind)), SCHEMA) for kind, rows in parts.items())
    return pl.concat(timed).drop_nulls(["start_ns", "duration_ns"])


def step_timeline(frames: Frames, step: int | None = None, mode: str | None = None) -> pl.DataFrame:
    """The spans of the step's process, and those that lead up to it: at most half its length before it."""
    steps = frames.steps.drop_nulls(["start_ns", "end_ns"])
    wanted = steps if mode is None else steps.filter(mode=mode)
    if step is None and wanted.is_empty():
        return SCHEMA.to_frame()
    number = _typical(wanted) if step is None else step
    steps = steps.with_columns(previous_ns=pl.col("end_ns").shift().over("pid", "device"))
    if (chosen := steps.filter(step=number)).is_empty():
        timed = f"steps {steps['step'].min()!s} to {steps['step'].max()!s}" if steps.height else "no step"
        raise MoetraceError(f"step {number} has no times; the capture has times for {timed}")
    pid, start, end, previous = chosen.select("pid", "start_ns", "end_ns", "previous_ns").row(0)
    opens = min(start, max(previous or 0, start - (end - start) // 2))
    inside = spans(frames).filter(pl.col("pid").eq_missing(pid), pl.col("start_ns") < end, opens < _END)
    inside = inside.filter((pl.col("kind") != "step") | (pl.col("step") == number))
    return inside.sort("start_ns", maintain_order=True).collect()


def _typical(steps: pl.DataFrame) -> int:
    """The step of median length in the commonest shape and mode, at a width that could be grouped if there is one."""
    in_reach = pl.col("width").is_between(MIN_WIDTH, MAX_WIDTH).fill_null(False)
    kind = ("run", "shape", "mode")
    ranked = steps.with_columns(alike=pl.len().over(kind), length=pl.col("end_ns") - pl.col("start_ns"))
    best = ranked.sort(
        pl.col("gpu_ns").is_not_null(), "steady", in_reach, "alike", descending=True, maintain_order=True
    )
    alike = ranked.join(best.head(1), on=kind, how="semi", nulls_equal=True).sort("length", "step")
    return int(alike["step"][alike.height // 2])


def merged(timeline: pl.DataFrame) -> pl.DataFrame:
    """Adds `spans`. Where there are too many to draw, neighbours of one lane and path become one."""
    rows, bins = timeline.with_columns(spans=pl.lit(1, pl.UInt32)), 4 * MOST_ROWS
    keys = ("kind", "device", "lane", "path", "variant")
    start = pl.col("start_ns")
    while rows.height > MOST_ROWS and bins:
        moment = (start - start.min()) // ((start.max() - start.min()) // bins + 1)
        rows = timeline.group_by(*keys, moment.alias("bin"), maintain_order=True).agg(
            pl.exclude("duration_ns").first(), duration_ns=_END.max() - start.min(), spans=pl.len()
        )
        bins //= 2
    return rows.head(MOST_ROWS)


def with_tracks(rows: pl.DataFrame) -> pl.DataFrame:
    """Adds `track`, from 0, so that no two spans of a lane overlap on a track.

    Kernels of one stream do overlap inside a graph. Those of an overlapping group take turns on its tracks.
    """
    lane = ("pid", "device", "lane")
    start, position = pl.col("start_ns"), pl.int_range(pl.len())
    rows = rows.sort(*lane, "start_ns", "duration_ns").with_columns(
        group=(start >= _END.cum_max().shift()).fill_null(True).over(lane).cum_sum(),
        reach=(start.search_sorted(_END).cast(pl.Int64) - position).over(lane).clip(lower_bound=1),
    )
    turn = position - position.filter(pl.col("group").is_first_distinct()).gather(pl.col("group") - 1)
    return rows.with_columns(track=turn % pl.col("reach").max().over("group")).drop("group", "reach")
