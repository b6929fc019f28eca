"""The verdicts on the grouped kernel and on CUDA graphs."""

import polars as pl

from moetrace.analyses.dispatch import graph_messages, graph_verdict, grouped_verdict, tallies
from moetrace.analyses.dispatch.context import Context, read_context
from moetrace.analyses.dispatch.notices import notices
from moetrace.analyses.frames import Frames
from moetrace.analyses.verdicts import Conclusions, RuledOut, Verdict

__all__ = ["conclusions", "verdicts"]


def conclusions(frames: Frames) -> Conclusions:
    context = read_context(frames)
    told = frames.decisions.drop_nulls("path")
    fallbacks = RuledOut("sync_fallback", tallies.count(told.filter(path="sync_fallback")), tallies.count(told))
    ruled_out = (fallbacks,) if fallbacks.of and not fallbacks.count else ()
    return Conclusions(verdicts(frames, context), ruled_out, notices(frames, context))


def verdicts(frames: Frames, context: Context) -> tuple[Verdict, Verdict]:
    if frames.decisions.is_empty():
        return _without_executions(frames, context)
    grouped = grouped_verdict.verdict(frames, context)
    cause = _why_steps_mislead(frames, context)
    if cause is None:
        graphs = graph_verdict.verdict(frames, context)
        unsteady = any(blocker.code in ("never_stable", "recaptured") for blocker in graphs.blockers)
        if not (unsteady and "silent_process" in frames.notes["code"] and not frames.steps["pid"].count()):
            return grouped, graphs
        cause = "The steps keep changing, but two processes started here, and they may be taking turns."
    return grouped, graph_messages.verdict(frames, context, f"{cause} Record one process's whole stderr, or a trace.")


def _why_steps_mislead(frames: Frames, context: Context) -> str | None:
    if frames.steps.is_empty():
        return "The steps of several writers cannot be told apart."
    if "no_api_calls" in frames.notes["code"]:
        return "The trace has no API calls, so its eager steps cannot be counted."
    if frames.steps["mode"].has_nulls():
        return "The log has graph lines only, so a replay cannot be told from a filtered log."
    if "graph" in context.events or frames.steps["pid"].count():
        return None
    lacks_mmvq = "mmvq" not in context.events and "mmvq" in frames.decisions["path"]
    lacks_dispatch = "dispatch" not in context.events and "run_start" not in frames.facts["name"]
    had_graphs = frames.graph_messages.filter((pl.col("kind") == "warmup_complete") | pl.col("enabled")).height
    return "The log seems filtered, and has no graph lines." if lacks_mmvq or lacks_dispatch or had_graphs else None


def _without_executions(frames: Frames, context: Context) -> tuple[Verdict, Verdict]:
    experts = frames.facts.filter(name="n_expert")["value"]
    hidden, is_ggml = not frames.hidden_graphs.is_empty(), "ggml_kernels" in frames.facts["name"]
    cause = None
    if len(experts) and (experts == 0).all():
        cause = "The model is dense: it has no experts."
    elif frames.kernels.height and not is_ggml:
        cause = "The trace holds no kernel of ggml."
    elif frames.kernels.height and not hidden and experts.is_empty() and "router_kernels" not in frames.facts["name"]:
        cause = "The trace holds no expert matmul: the model is dense, or its experts run on the CPU."
    if cause:
        return Verdict("grouped", "not_applicable", cause), Verdict("cuda_graph", "not_applicable", cause)
    if hidden:
        missing = f"No expert matmul is visible outside graphs. Record with {tallies.NODE_TRACING}."
    elif frames.kernels.height:
        missing = (
            "The model has experts, but no kernel is recognisably theirs. They run on the CPU, or there is one per "
            "token, which only a log can tell from dense work."
        )
    else:
        missing = f"The input has no telemetry and no kernels. {tallies.HOW_TO_RECORD}"
    return Verdict("grouped", "unknown", missing), graph_messages.verdict(frames, context, missing)
