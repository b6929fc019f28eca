"""Which steps would run from a graph under other settings."""

import polars as pl

from moetrace.analyses.dispatch.graph_gates import with_eligibility
from moetrace.analyses.dispatch.graph_steps import SHAPE, with_repeats
from moetrace.analyses.run import Run
from moetrace.parsers.schemas import SCHEMAS, conform
from moetrace.rules.cuda.graphs import process_blockers
from moetrace.rules.cuda.node import Setup


def with_modes(
    steps: pl.DataFrame, observed: pl.DataFrame, decisions: pl.DataFrame, run: Run, old: Setup, new: Setup
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A shape keeps its modes unless a gate changes for it. Then it warms up, captures and replays by the rules."""
    steps = steps.with_columns(start_ns=None, end_ns=None, gpu_ns=None).cast(SCHEMAS["steps"])
    if process_blockers(new) and process_blockers(old):
        return steps, decisions
    if process_blockers(new):
        eager = pl.lit("eager").alias("mode")
        return steps.with_columns(eager), decisions.with_columns(eager, graph_line=pl.lit(None, pl.Int64))

    def allowed(rows: pl.DataFrame, name: str) -> pl.DataFrame:
        return with_eligibility(rows, run).group_by(SHAPE).agg(pl.col("eligible").all().alias(name))

    gates = allowed(observed, "was").join(allowed(decisions, "now"), on=SHAPE)
    changed = gates.filter((pl.col("was") & (not process_blockers(old))) != pl.col("now"))
    if changed.is_empty() or steps.is_empty():
        return steps, decisions
    steps, repeat = with_repeats(steps, observed), pl.col("repeat")
    simulated = _mode_after(repeat * pl.col("now"))
    steps = steps.join(changed, on=SHAPE, how="left", maintain_order="left").with_columns(
        mode=pl.coalesce(simulated, "mode")
    )
    shares = steps.drop_nulls("now").group_by(*SHAPE, "mode", maintain_order=True).len()
    shares = shares.with_columns(up_to=(pl.col("len").cum_sum() / pl.sum("len")).over(SHAPE))
    shares = shares.with_columns(before=pl.col("up_to").shift(fill_value=0).over(SHAPE))
    part = (pl.col("executions") * pl.col("up_to")).round() - (pl.col("executions") * pl.col("before")).round()
    split = decisions.drop("mode").join(shares, on=SHAPE, maintain_order="left").with_columns(executions=part)
    rows = [
        decisions.join(changed, on=SHAPE, how="anti"),
        conform(split.filter(pl.col("executions") > 0), SCHEMAS["decisions"]),
    ]
    # The mark that the process scans its graphs, as its graph lines would be.
    return conform(steps, SCHEMAS["steps"]), pl.concat(rows).with_columns(pl.coalesce("graph_line", "line"))


def with_pass_modes(
    passes: pl.DataFrame, observed: pl.DataFrame, steps: pl.DataFrame, old: Setup, new: Setup
) -> pl.DataFrame:
    """A pass follows those of its steps that changed. One without experts on a GPU has none, and follows the switch."""
    mode = pl.col("mode")
    if process_blockers(new):
        return passes.with_columns(mode=pl.when(mode.is_not_null()).then(pl.lit("eager")))
    if process_blockers(old):
        passes = passes.with_columns(stretch=pl.col("width").rle_id().over("model"))
        repeat = pl.int_range(pl.len()).over("model", "stretch") * pl.col("phase").eq_missing("generation")
        passes = passes.with_columns(mode=pl.when(mode.is_not_null()).then(_mode_after(repeat))).drop("stretch")
    elif steps["mode"].equals(observed["mode"]):
        return passes
    of_steps = steps.group_by(id="pass_id").agg(
        pl.when(mode.n_unique() == 1).then(mode.first()).otherwise(pl.lit("mixed"))
    )
    return passes.update(of_steps, on="id")


def _mode_after(repeats: pl.Expr) -> pl.Expr:
    return repeats.clip(upper_bound=2).replace_strict({0: "eager", 1: "capture", 2: "replay"}, default=None)
