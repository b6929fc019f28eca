"""Verdicts for a run without any line of the cache, and what keeps the counters out of a log."""

from moetrace.analyses.cache.causes import blocker
from moetrace.analyses.cache.situation import Situation
from moetrace.analyses.verdicts import Blocker, State, Verdict
from moetrace.rules.producers import UNKNOWN

FEATURES = ("expert_cache", "grouped_decode", "early_router")
_MAPPED_OVERRIDES = ("no_mmap_advice", "load_mode_advice")  # a cache holds its experts in a buffer of its own


def without_a_cache(situation: Situation) -> tuple[Verdict, ...] | None:
    """The three verdicts when nothing shows that a cache was there or asked for; else None."""
    run, process = situation.run, situation.process
    if situation.has_cache_lines or situation.slots or situation.traced_uploads:
        return None
    if run.number_in("n_expert") == 0:
        return alike("not_applicable", "The model has no experts.")
    if process.foreign_trace:
        return alike("not_applicable", "The trace has no kernels of ggml.")
    if run.said("foreign_cache"):
        return alike("unknown", "These moe-cache lines come from another fork's cache, which moetrace does not know.")
    if situation.slots == 0 or situation.instrumented:
        if situation.slots == 0 or situation.router_asked_for:
            off = blocker("cache_off", "derived", run.at("slots_flag"))
            return tuple(Verdict(feature, "dormant", "The cache has no slots.", (off,)) for feature in FEATURES)
        return alike("not_applicable", "No expert cache was asked for.")
    if process.has("expert_cache") is False:
        name = "This build" if process.producer == UNKNOWN else process.producer.name
        return alike("not_applicable", f"{name} has no expert cache of this kind.")
    if situation.router_asked_for or (process.has("expert_cache") and run["requests"]):
        return None
    # The forks that have one print llama.cpp's lines, and name the cache only among the load lines.
    if run.said("buffer") or process.facts.signs.keys() & _MAPPED_OVERRIDES:
        return alike("not_applicable", "No expert cache was loaded.")
    if process.environment_known:
        return alike("unknown", "The recorded settings ask for no expert cache, though a launched process may differ.")
    return alike("unknown", "The input has no load lines, which would name an expert cache.")


def alike(state: State, summary: str) -> tuple[Verdict, ...]:
    return tuple(Verdict(feature, state, summary) for feature in FEATURES)


def missing_counters(situation: Situation) -> list[Blocker]:
    """The suspects, when a request finished and no detail line followed. Each would leave the same log."""
    run = situation.run
    if not run["requests"] or run["details"]:
        return []
    after_request = run.at("summaries", "requests")[:1]
    if situation.instrumented:
        return [blocker("debug_off", "suspected", after_request, advice="Set GGML_CUDA_MOE_MM_DEBUG=1.")]
    verbosity = run.number_in("verbosity")
    verbose = bool(run["dumps"] or run.plans or run.said("buffer", "pool", "top_k")) or (verbosity or 0) >= 4
    suspects = {
        "cache_off": not (situation.slots or situation.has_cache_lines),
        # At verbosity 4 a summary would be there without either of these.
        "debug_off": not run["owner_decode_grouped"].lines and not run.plans and (bool(run["dumps"]) or not verbose),
        "stdout_missing": bool(run["dumps"]) or not verbose,
        "low_verbosity": not verbose,
        "dynamic_backend": not run["dumps"],
    }
    return [
        blocker(code, "suspected", (code == "low_verbosity" and run.at("verbosity")) or after_request)
        for code, possible in suspects.items()
        if possible
    ]
