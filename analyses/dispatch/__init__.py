"""The verdicts on the grouped kernel and on CUDA graphs."""

import polars as pl

from moetrace.analyses.dispatch import graph_messages, graph_verdict, grouped_verdict, tallies
from moetrace.analyses.dispatch.notices import notices
from moetrace.analyses.frames import Frames
from moetrace.analyses.run import Run, read_run
from moetrace.analyses.verdicts import Conclusions, RuledOut, Verdict

__all__ = ["conclusions", "verdicts"]


def conclusions(frames: Frames) -> Conclusions:
    run = read_run(frames)
    told = frames.decisions.drop_nulls("path")
    fallbacks = RuledOut("sync_fallback", tallies.count(told.filter(path="sync_fallback")), tallies.count(told))
    ruled_out = (fallbacks,) if fallbacks.of and not fallbacks.count else ()
    return Conclusions(verdicts(frames, run), ruled_out, notices(frames, run))


def verdicts(frames: Frames, run: Run) -> tuple[Verdict, Verdict]:
    if frames.decisions.is_empty():
        return _without_executions(frames, run)
    grouped = grouped_verdict.verdict(frames, run)
    cause = _why_steps_mislead(frames, run)
    if cause is None:
        graphs = graph_verdict.verdict(frames, run)
        unsteady = any(blocker.code in ("never_stable", "recaptured") for blocker in graphs.blockers)
        if not (unsteady and "silent_process" in frames.notes["code"] and not frames.steps["pid"].count()):
            return grouped, graphs
        cause = "The steps keep changing, but two processes started here, and they may be taking turns."
    return grouped, graph_messages.verdict(frames, run, f"{cause} Record one process's whole stderr, or a trace.")


def _why_steps_mislead(frames: Frames, run: Run) -> str | None:
    if frames.steps.is_empty():
        return "The steps of several writers cannot be told apart."
    if "no_api_calls" in frames.notes["code"]:
        return "The trace has no API calls, so its eager steps cannot be counted."
    if frames.steps["mode"].has_nulls():
        return "The log has graph lines only, so a replay cannot be told from a filtered log."
    if "graph" in run.facts.telemetry or frames.steps["pid"].count():
        return None
    lacks_mmvq = "mmvq" not in run.facts.telemetry and "mmvq" in frames.decisions["path"]
    lacks_dispatch = "dispatch" not in run.facts.telemetry and not run.facts.has_banner
    had_graphs = frames.graph_messages.filter((pl.col("kind") == "warmup_complete") | pl.col("enabled")).height
    return "The log seems filtered, and has no graph lines." if lacks_mmvq or lacks_dispatch or had_graphs else None


def _without_executions(frames: Frames, run: Run) -> tuple[Verdict, Verdict]:
    has_experts = run.model.has_experts
    hidden = not frames.hidden_graphs.is_empty()
    cause = None
    if has_experts is False:
        cause = "The model is dense: it has no experts."
    elif run.foreign_trace:
        cause = "The trace holds no kernel of ggml."
    elif frames.kernels.height and not hidden and has_experts is None and not run.facts.router_kernels:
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
        missing = f"This input does not show which kernels ran. {tallies.how_to_record(run)}"
    return grouped_verdict.lacking(run) or Verdict("grouped", "unknown", missing), graph_messages.verdict(
        frames, run, missing
    )
