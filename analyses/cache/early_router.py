"""The verdict on `early_router`: are the next layer's experts prefetched?"""

from collections.abc import Iterator
from dataclasses import replace

from moetrace.analyses.cache.causes import blocker, proven, ranked
from moetrace.analyses.cache.gates import ROUTER_GATES, shown, walk
from moetrace.analyses.cache.runs import Message, Places
from moetrace.analyses.cache.situation import ROUTER_KINDS, Situation
from moetrace.analyses.verdicts import Blocker, State, Verdict
from moetrace.rules.environment import leading_integer
from moetrace.rules.expert_cache import ROUTER_VARIABLE, outcome_name

_MOST_LAYERS = 0.9
# The first grouped step of a graph never binds, so an empty coverage line says nothing until it recurs.
_STEADY_LINES = 5
# Lines from past the gate that asks for a captured graph.
_LATER_KINDS = ("router_unbound", "router_disabled", "router_coverage", "router_pairs", "router_staged")
_RECORD = f"Set {ROUTER_VARIABLE}=1 and save stderr itself: --log-file lacks the router's lines."


def verdict(situation: Situation, grouped: Verdict) -> Verdict:
    if grouped.state == "not_applicable":
        return replace(grouped, feature="early_router")
    if _engaged(situation):
        failed = [*proven(grouped.blockers), *_unbound(situation), *_staged(situation)]
        state, summary = _judge_engaged(situation, grouped)
        if state == "engaged":
            failed = [replace(found, expected=True) for found in failed]
    else:
        readings = [found for found in grouped.blockers if found.code in ("prefill_only", "unflagged_decode")]
        failed = [*_off(situation), *proven(grouped.blockers), *readings, *_own_gates(situation, grouped)]
        state, summary = _judge_idle(situation, grouped, failed)
    blockers = ranked(failed)
    return Verdict("early_router", state, summary, blockers, walk(ROUTER_GATES, blockers, _passed(situation, grouped)))


def _counted_none(situation: Situation) -> Places:
    """The router's own account, where it is 0 over work that it could have served."""
    run = situation.run
    totals = run.said("router_totals")
    if totals and not any(message.count for message in totals):
        return totals[0].at
    accounts = [run[name] for name in ("prefetch_calls", "owner_prefetch_calls") if run[name].lines]
    return accounts[0].at if accounts and not any(accounts) and situation.grouped_calls and not totals else ()


def _engaged(situation: Situation) -> bool:
    return bool(situation.router_bound and not _counted_none(situation)) or situation.traced_prefetches > 0


def _switched_on(situation: Situation) -> bool:
    return bool(situation.run.said(*ROUTER_KINDS)) or situation.router_asked_for


def _off(situation: Situation) -> Iterator[Blocker]:
    run, process = situation.run, situation.process
    value = process.environment.get(ROUTER_VARIABLE)
    detail = "" if value is None else f'{ROUTER_VARIABLE} is "{value[:20]}"'
    if run.said("router_off"):
        yield blocker("router_off", "logged", run.at("router_off"), detail=detail if value != "1" else "")
    elif _switched_on(situation):
        return
    elif value is not None:
        yield blocker("router_off", "derived", detail=detail)
    elif process.environment_known and ROUTER_VARIABLE not in process.disputed:
        # A recording without a trace has no arguments, and later builds have a flag for the router.
        has_arguments = bool(process.flags)
        sure = has_arguments or situation.instrumented or run.generation in ("B", "C")
        detail = f"{ROUTER_VARIABLE} is not set" + ("" if sure else ", and the arguments were not recorded")
        yield blocker("router_off", "derived" if sure else "suspected", detail=detail)
    elif at := _counted_none(situation):
        yield blocker("router_off", "suspected", at, detail="it is silent when off")


def _own_gates(situation: Situation, grouped: Verdict) -> Iterator[Blocker]:
    run, values = situation.run, situation.process.environment

    def variable(suffix: str) -> str:
        return values.get(f"{ROUTER_VARIABLE}_{suffix}") or ""

    needs_graph = run.generation == "E" or situation.instrumented or variable("COPY_ENGINE") == "1"
    disabled = "GGML_CUDA_DISABLE_GRAPHS is set" if "GGML_CUDA_DISABLE_GRAPHS" in values else ""
    if run.said("router_awaiting"):
        detail = disabled or "it was waiting for one, and no later line shows a capture"
        yield blocker("no_captured_graph", "logged", run.at("router_awaiting"), detail=detail)
    elif needs_graph and disabled:
        yield blocker("no_captured_graph", "derived", detail=disabled)
    elif needs_graph and situation.grouped_calls and run["captures"].is_zero and run["replays"].is_zero:
        yield blocker("no_captured_graph", "derived", run["captures"].at, detail="captures=0 replays=0")
    elif grouped.state == "engaged" and _switched_on(situation) and not run.at("captures", "replays", *_LATER_KINDS):
        yield blocker("no_captured_graph", "suspected", situation.grouped_at)
    asserted = any("GGML_ASSERT" in (message.detail or "") for message in run.said("abort"))
    has_mailbox = variable("COPY_ENGINE") == variable("COPY_MAILBOX") == "1"
    if asserted and leading_integer(variable("LOOKAHEAD")) > 0 and not has_mailbox:
        yield blocker("lookahead", "suspected", run.at("abort"))
    if run.said("router_draft"):
        yield blocker("draft_graph", "logged", run.at("router_draft"), expected=True)
    yield from _staged(situation)
    yield from _unbound(situation)


def _staged(situation: Situation) -> Iterator[Blocker]:
    for message in situation.run.said("router_staged"):
        yield blocker("too_few_slots", "logged", message.at, detail="host-staged steps are not predicted")


def _unbound(situation: Situation) -> Iterator[Blocker]:
    run = situation.run
    for kind in ("router_disabled", "router_unbound"):
        if messages := run.said(kind):
            reasons = [message.detail for message in messages if message.detail]
            yield blocker(kind, "logged", messages[0].at, detail="; ".join(reasons[:2]))
    best = _best_coverage(situation)
    if best and not _binds_most(best) and (best.count or (best.times >= _STEADY_LINES and not _engaged(situation))):
        yield blocker("router_unbound", "logged", best.at, detail=f"{best.count} of {best.total} are bound")


def _binds_most(coverage: Message) -> bool:
    """The first layer has none before it to be predicted from."""
    return (coverage.count or 0) >= _MOST_LAYERS * ((coverage.total or 0) - 1)


def _best_coverage(situation: Situation) -> Message | None:
    return max(situation.run.said("router_coverage", "router_pairs"), key=lambda m: m.count or 0, default=None)


def _judge_engaged(situation: Situation, grouped: Verdict) -> tuple[State, str]:
    best = _best_coverage(situation)
    summary = (
        f"It prefetches for {best.count} of {best.total} layers"
        if best and best.count and best.total
        else "It prefetches"
    )
    if grouped.state == "partial":
        return "partial", f"{summary}, but only in the steps that run grouped from the slots."
    return "partial" if best and best.count and not _binds_most(best) else "engaged", f"{summary}."


def _judge_idle(situation: Situation, grouped: Verdict, failed: list[Blocker]) -> tuple[State, str]:
    run, codes = situation.run, {found.code for found in proven(failed)}
    seen = [outcome_name(m.count, "C") for m in run.said("router_outcome") if m.count is not None]
    saw = f"It is on, but the plan it saw was {seen[-1] or 'another'}, and it needs DECODE_GROUPED." if seen else ""
    if "router_off" in codes:
        also = ", and grouped decode does not run" if grouped.state == "dormant" else ""
        return "dormant", f"It is switched off{also}."
    if grouped.state == "dormant":
        return "dormant", saw or "It needs grouped decode, which did not run."
    if "no_captured_graph" in codes:
        waits = "waits for" if _switched_on(situation) else "may be off, and would also lack"
        return "dormant", f"It {waits} a captured CUDA graph."
    if run["host_calls"].sum >= situation.grouped_calls > 0:
        return "dormant", "Every grouped step was staged by the host, where the router does not run."
    best = _best_coverage(situation)
    if "router_disabled" in codes or ("router_unbound" in codes and best):
        return "dormant", "It is on, but bound to no layer."
    if _counted_none(situation):
        return "dormant", "Its counters show no prefetch."
    if saw and grouped.state in ("engaged", "partial"):
        return (
            "unknown",
            "It is on and decode runs grouped, but no line shows it bound. It reports only its first graph.",
        )
    if saw:
        return "unknown", f"{saw} That is said once, of the first graph; nothing shows what it did in decode."
    if run.said(*ROUTER_KINDS):
        return "unknown", "It is on, but no line shows it bound to a layer of the main model."
    if _switched_on(situation):
        return "unknown", "It was asked for and printed nothing. Save stderr itself: --log-file lacks its lines."
    return "unknown", f"No line of it, and it is silent when off. {_RECORD}"


def _passed(situation: Situation, grouped: Verdict) -> dict[str, Places]:
    run = situation.run
    if _engaged(situation):
        return dict.fromkeys((gate.name for gate in ROUTER_GATES), situation.router_bound)
    asked = {"switch": run.at("router_flag")} if situation.router_asked_for else {}
    return asked | shown(
        switch=run.at(*ROUTER_KINDS), captured=run.at("captures", "replays"), grouped_decode=situation.grouped_at
    )
