"""What is steady, and the executions summed by the decision that was made."""

import polars as pl

from moetrace.parsers.schemas import DECISION, SCHEMAS, conform

STEADY_STEPS = 5


def with_steady(steps: pl.DataFrame) -> pl.DataFrame:
    """Steady is a shape that its run evaluates at least five times, or everything if there is none."""
    frequent = pl.len().over("run", "shape") >= STEADY_STEPS
    return steps.with_columns(steady=frequent).with_columns(pl.col("steady") | ~pl.col("steady").any())


def with_true_fusion(executions: pl.DataFrame) -> pl.DataFrame:
    """Kernel names and lines also call a down with its bias fused. Here the word means gate and up in one launch."""
    return executions.with_columns(pl.col("fused") & pl.col("role").ne_missing("down"))


def decisions(executions: pl.DataFrame) -> pl.DataFrame:
    """A row of `executions` counts once, or as often as its `executions` column says."""
    if "executions" not in executions:
        executions = executions.with_columns(executions=1)
    rows = with_true_fusion(conform(executions, SCHEMAS["decisions"]))
    groups = rows.group_by("run", "device", "shape", "steady", *DECISION, maintain_order=True).agg(
        pl.sum("executions"),
        pl.first("file", "line", "mmvq_line", "graph_line"),
        timed_executions=pl.count("gpu_ns"),
        gpu_ns=pl.sum("gpu_ns"),
    )
    return conform(
        groups.with_columns(gpu_ns=pl.when(pl.col("timed_executions") > 0).then("gpu_ns")), SCHEMAS["decisions"]
    )
