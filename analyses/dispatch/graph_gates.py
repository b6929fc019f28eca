"""The gates of graph capture, applied to what a capture shows."""

import polars as pl

from moetrace.analyses.frames import Frames
from moetrace.analyses.run import Run
from moetrace.analyses.verdicts import Basis
from moetrace.rules.cuda.graphs import path_is_eligible
from moetrace.rules.ggml_types import is_quantized

NEVER_STABLE = (
    "A graph is captured only when a step repeats unchanged. Keep the batch width fixed, such as by a fixed draft "
    "length."
)
RECAPTURED = (
    "Each capture costs an eager step and a new graph. Keep the width and the graph's tensors fixed; "
    "GGML_CUDA_GRAPH_STATS=1 shows what changes."
)
DISABLED = "Switched off"
ARCHITECTURE = ("The GPU is too old for CUDA graphs", "The fork needs compute capability 8.0, upstream 7.0.")
_VARIABLE = "GGML_CUDA_DISABLE_GRAPHS"

ProcessGate = tuple[str, Basis, tuple[str, str]]


def process_gates(frames: Frames, run: Run, decisions: pl.DataFrame) -> list[ProcessGate]:
    """For runs that show no graph and no graph line."""
    gates: list[ProcessGate] = []
    if _VARIABLE in run.environment:
        advice = f'{_VARIABLE} is "{run.environment[_VARIABLE]}", and any value disables graphs. Unset it.'
        gates.append(("disabled_by_env", "derived", (DISABLED, advice)))
    device = run.device
    if frames.graph_messages.filter(kind="disabled")["detail"].str.contains("architecture").any():
        gates.append(("architecture", "logged", ARCHITECTURE))
    elif device and not device.is_amd:
        too_old = [device.cc < producer.backend.graph_cc for producer in run.candidates]
        if any(too_old):
            gates.append(("architecture", "derived" if all(too_old) else "suspected", ARCHITECTURE))
    if gates:
        return gates
    advice = f"Unset {_VARIABLE}: any value disables graphs, also 0. Otherwise the build lacks GGML_CUDA_GRAPHS."
    if run.environment_known:
        advice = f"The recorded environment has no {_VARIABLE}: a wrapper sets it, or the build lacks GGML_CUDA_GRAPHS."
    if decisions["line"].count():
        return [("disabled_by_env", "suspected", ("The log has no graph lines", advice))]
    one_process = frames.steps["pid"].drop_nulls().n_unique() <= 1  # a report holds the launcher's environment only
    return (
        []
        if run.environment_known and one_process
        else [("disabled_by_env", "suspected", ("No graph was launched", advice))]
    )


def with_eligibility(decisions: pl.DataFrame, run: Run) -> pl.DataFrame:
    """Fills `eligible` by the rules where no graph line gives it, and adds its `eligibility_basis`."""
    producers, key = run.candidates, ("type", "path")
    rows = []
    for type_name, path in decisions.select(key).unique().iter_rows():
        quantized = type_name is None or is_quantized(type_name)
        vetoes = [path_is_eligible(quantized, path, producer) is False for producer in producers]
        rows.append((type_name, path, not any(vetoes), "derived" if all(vetoes) else "suspected"))
    schema = {"type": pl.String, "path": pl.String, "by_rule": pl.Boolean, "basis": pl.String}
    joined = decisions.join(pl.DataFrame(rows, schema, orient="row"), on=key, nulls_equal=True, maintain_order="left")
    # A kind of node that ran inside a graph has disproved a suspected veto.
    disproved = (pl.col("mode") != "eager").any().over("run", "path", pl.col("type").str.contains(r"^b?f\d+$"))
    return joined.with_columns(
        eligible=pl.col("eligible").fill_null(pl.col("by_rule") | (disproved & (pl.col("basis") == "suspected"))),
        eligibility_basis=pl.when(pl.col("eligible").is_null()).then("basis").otherwise(pl.lit("logged")),
    ).drop("by_rule", "basis")


def with_repeats(steps: pl.DataFrame, decisions: pl.DataFrame) -> pl.DataFrame:
    """Adds `repeat`: how many equal steps came just before. A split of a model is a graph of its own."""
    shape = ("run", "shape")
    first_node = pl.coalesce(pl.first("layer").cast(pl.String), pl.first("node").str.replace(r"\+.*", ""))
    splits = decisions.group_by(shape).agg(split=first_node)
    rows = steps.join(splits, on=shape, how="left", maintain_order="left")
    graph = ("run", "device", "split")
    rows = rows.with_columns(stretch=pl.col("shape").rle_id().over(graph))
    return rows.with_columns(repeat=pl.int_range(pl.len()).over(*graph, "stretch")).drop("split", "stretch")
