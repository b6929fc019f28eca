"""Why a grouped plan was refused: the reasons that the log names, and the suspects when it names none."""

import re
from collections.abc import Iterator

from moetrace.analyses.cache.causes import blocker
from moetrace.analyses.cache.runs import Message, Places
from moetrace.analyses.cache.situation import Situation
from moetrace.analyses.verdicts import Blocker
from moetrace.rules.expert_cache import COVERAGE_REASONS, GROUP_REASONS, reason_name, routes_fit

_NO_FAULT = (None, "eligible", "prefill")
_FIRST_DECODE_FAILURE = 2  # in both numberings, lower outcomes are prompts or grouped decode


def named_reasons(situation: Situation) -> Iterator[Blocker]:
    run = situation.run
    for message in run.said("failed_group", "failed_capability", "failed_coverage", "failed_stream"):
        yield _certificate(message)
    for plan in run.plans:
        # A prompt's groups fail the earlier tests too, and that is no fault.
        if plan.reason_name not in _NO_FAULT and (plan.outcome is None or plan.outcome >= _FIRST_DECODE_FAILURE):
            yield from _planned(situation, plan.reason_name or "", plan.rows, plan.at)
        elif plan.reason_name == "prefill" and plan.phase == "decode":
            yield blocker("unflagged_decode", "logged", plan.at)


def _certificate(message: Message) -> Blocker:
    layer = re.match(r"blk\.(\d+)\.", message.tensor or "")
    where = f" at layer {layer[1]}" if layer else ""
    if message.kind == "failed_stream":
        return blocker("stream", "logged", message.at)
    if message.kind == "failed_coverage":
        name = dict(enumerate(COVERAGE_REASONS)).get(message.count or 0, "reason")
        return blocker("coverage", "logged", message.at, detail=f"{name} ({message.count}){where}, which is fatal")
    if message.kind == "failed_capability":
        code = "consumer_equivalence" if message.detail == "OK" else "capability"
        return blocker(code, "logged", message.at, detail=f"fatal capability={message.detail}{where}")
    reason = None if message.count is None else reason_name(message.count)
    if reason is None or reason in _NO_FAULT:
        return blocker("certificate_failed", "logged", message.at, detail=f"fatal{where}")
    return blocker(reason, "logged", message.at, detail=f"fatal {reason}({message.count}){where}")


def _planned(situation: Situation, reason: str, rows: int | None, at: Places) -> Iterator[Blocker]:
    number = f"reason={GROUP_REASONS.index(reason)}"
    if reason != "execution":
        yield blocker(reason, "logged", at, detail=number)
        return
    slots, top_k = situation.slots, situation.top_k
    if slots and top_k and not routes_fit(top_k, rows or 1, slots):
        routes = top_k * (rows or 1)
        detail = f"a step has {routes} routes ({top_k} x {rows or 1}) for {slots} slots, hence {number}"
        advice = f"Raise --moe-expert-cache-size to at least {routes}" + (
            ", or lower --parallel." if rows != 1 else "."
        )
        yield blocker("too_few_slots", "derived", at + situation.sizes_at, detail=detail, advice=advice)
        return
    if situation.decode_overflow and not rows:
        yield blocker(
            "too_few_slots", "derived", at + situation.decode_overflow, detail=f"decode overflows, with {number}"
        )
        return
    yield blocker("execution", "logged", at, detail=number)
    if not (slots and top_k and rows) and _may_lack_slots(situation):
        yield blocker("too_few_slots", "suspected", at)


def _may_lack_slots(situation: Situation) -> bool:
    slots, top_k, sequences = situation.slots, situation.top_k, situation.run.number_in("sequences")
    return not (slots and top_k and sequences and routes_fit(top_k, sequences, slots))


def suspects(situation: Situation, at: Places, *, required: bool) -> Iterator[Blocker]:
    """The reasons that leave no line of their own. Under speculation too few slots do not fail, they stage."""
    if not required and _may_lack_slots(situation):
        yield blocker("too_few_slots", "suspected", at, detail="a rerun with --parallel 1 and more slots would tell")
    if not situation.instrumented:
        yield blocker("route", "suspected", at, detail="a rerun on one GPU would tell")
    if required and not situation.instrumented:
        advice = "A refusal names no cause. Without speculation, this one would print a `certificate failed` line."
        detail = "as one report reads this counter" if situation.run["required_unsupported"] else ""
        yield blocker("capability", "suspected", at, detail=detail, advice=advice)
    yield blocker("consumer_equivalence", "suspected", at)
    yield blocker("materialization", "suspected", situation.run.at("unpinned") or at)


def reported_unflagged(at: Places) -> Blocker:
    advice = "Then only speculative decode would be grouped: try it. The fork's published source groups both."
    return blocker("unflagged_decode", "suspected", at, detail="as one report reads it", advice=advice)
