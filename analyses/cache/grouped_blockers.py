"""What stops grouped decode: the gates that are seen to fail, and the suspects where a failure has no reason."""

from collections.abc import Iterator
from dataclasses import replace

from moetrace.analyses.cache.causes import blocker, proven
from moetrace.analyses.cache.group_reasons import named_reasons, reported_unflagged, suspects
from moetrace.analyses.cache.runs import Places
from moetrace.analyses.cache.situation import Situation
from moetrace.analyses.verdicts import Blocker, Verdict
from moetrace.rules.expert_cache import DECODE_LEGACY, ERROR, PLAN_UNAVAILABLE, PREFILL_LEGACY

_ERRORS = ("prepare_error", "finish_error")
_DRAFT_ADVICE = "Set --spec-draft-moe-expert-cache-size 0: it is the draft that fails, with inherited slots."
_NAMED_REFUSALS = {
    "incomplete cached MMID coverage": "coverage",
    "stream resolution failed": "stream",
    "incoherent grouped streams": "stream",
}
_OTHER_ADVICE = (
    "Speculation requires it: rerun without. If only the draft fails, set --spec-draft-moe-expert-cache-size 0."
)


def blockers(situation: Situation, cache: Verdict) -> list[Blocker]:
    of_cache = {found.code: found for found in proven(cache.blockers)}
    if "not_cache_backed" in of_cache:
        return [of_cache["not_cache_backed"]]
    reasons = list(named_reasons(situation))
    overflow, refusals = list(_overflow(situation, of_cache)), list(_refusals(situation))
    failed = [*reasons, *_errors(situation), *_no_decode_graph(situation)]
    unexplained = [] if proven(failed + overflow) else list(_unexplained(situation, refused=bool(refusals)))
    if not refusals:
        return [*reasons, *overflow, *failed[len(reasons) :], *unexplained]
    if not reasons and _hides_reason(situation):
        refusals += suspects(situation, refusals[0].evidence[:1], required=True)
    # A required plan that lacks slots is staged by the host, so more slots would not end the refusals.
    overflow = [replace(found, advice=f"{found.advice} That will not end the refusals.") for found in overflow]
    return failed + refusals + overflow + unexplained


def counted_none(situation: Situation) -> Places:
    """The line that counts no grouped decode, if there was decode to count."""
    run = situation.run
    counter = next((run[name] for name in ("decode_grouped", "calls") if run[name].lines), run["owner_decode_grouped"])
    decoded = run["decoded_grouped_dumps"] or situation.fallback_calls or run["required_unsupported"]
    return counter.at if counter.is_zero and decoded and not situation.grouped_ran else ()


def only_draft_failed(situation: Situation) -> bool:
    return bool(situation.run.said("draft_failed")) and not situation.run.said("request_failed")


def _overflow(situation: Situation, of_cache: dict[str, Blocker]) -> Iterator[Blocker]:
    """One op with more distinct experts than slots shows that its step has more routes than slots."""
    if "too_few_slots" in of_cache:
        yield of_cache["too_few_slots"]
    elif situation.decode_overflow:
        yield blocker("too_few_slots", "derived", situation.decode_overflow, detail="a step has more routes than slots")


def _refusals(situation: Situation) -> Iterator[Blocker]:
    run = situation.run
    messages = run.said("failed_required")
    if times := max(run["required_unsupported"].sum, sum(message.times for message in messages)):
        said = list(dict.fromkeys(f'"{message.detail}"' for message in messages if message.detail))[:2]
        detail = ", ".join([f"{times:,} times", *said] if times > 1 else said)
        advice = _DRAFT_ADVICE if only_draft_failed(situation) else "" if _hides_reason(situation) else _OTHER_ADVICE
        at = run.at("failed_required", "required_unsupported")
        yield blocker("required_unsupported", "logged", at, detail=detail, advice=advice)
    for message in messages:
        if code := _NAMED_REFUSALS.get(message.detail or ""):
            yield blocker(code, "logged", message.at, detail=message.detail or "")


def _hides_reason(situation: Situation) -> bool:
    details = [message.detail for message in situation.run.said("failed_required")]
    return not details or any(detail is None or detail.startswith(PLAN_UNAVAILABLE) for detail in details)


def _errors(situation: Situation) -> Iterator[Blocker]:
    run = situation.run
    if errors := {name: count for name in _ERRORS if (count := max(run[name].sum, run[f"owner_{name}"].sum))}:
        at = run.at(*_ERRORS, *(f"owner_{name}" for name in _ERRORS))[:1]
        yield blocker("grouped_error", "logged", at, detail=" ".join(f"{name}={n}" for name, n in errors.items()))
    elif run["covered"] and run["calls"].is_zero:
        yield blocker("not_admitted", "derived", run.at("covered"), detail=f"covered={run['covered'].largest} calls=0")
    if run["registered"].is_zero and (run["decoded_grouped_dumps"] or situation.legacy_decode_ops):
        yield blocker("no_groups", "logged", run["registered"].at)


def _no_decode_graph(situation: Situation) -> Iterator[Blocker]:
    run = situation.run
    planned = any(
        plan.outcome != 0 and plan.reason_name != "prefill" and plan.outcome_name != "PREFILL_GROUPED"
        for plan in run.plans
    )
    covered = run["covered"] and not run["prefill_grouped"]  # generation E covers prompts too
    if situation.grouped_ran or planned or covered or run.at("fallback", "failed_required", "required_unsupported"):
        return
    # Every compiled plan is printed, so a log from the load on has them all.
    if situation.legacy_decode_ops and run.plans and run.said("load") and run.generation != "E":
        at = run.plans[-1].at + run.at("decode_ops")
        yield blocker("unflagged_decode", "derived", at, detail="decode ran, and every plan has outcome=0")
    prompts = run.at("prefill_ops", "prefill_grouped", "prefill_staged")
    decoded = run["decoded"] or situation.fallback_calls or any(plan.phase == "decode" for plan in run.plans)
    if prompts and not decoded and (run["decode_grouped"].is_zero or run["calls"].is_zero):
        yield blocker("prefill_only", "derived", prompts[:1])


def _unexplained(situation: Situation, *, refused: bool) -> Iterator[Blocker]:
    """The signs that decode was not grouped which come without a reason."""
    run = situation.run
    plans = (plan.at for plan in run.plans if plan.outcome_name in (DECODE_LEGACY, "DECODE_STAGED"))
    notice = run.at("fallback", "owner_fallback", "decode_staged") or situation.router_saw(DECODE_LEGACY)
    notice = notice or next(plans, ())
    legacy = run.at("decode_ops") if situation.legacy_decode_ops and run["calls"].lines else ()
    if error := situation.router_saw(ERROR):
        yield blocker("certificate_failed", "logged", error)
    if notice or legacy:
        yield blocker("fallback", "logged" if notice else "derived", (notice or legacy)[:1])
    if refused or error:
        return
    not_grouped = notice or legacy or counted_none(situation)
    prefill = situation.router_saw(PREFILL_LEGACY)
    if prefill and not (notice or situation.grouped_ran):
        if not not_grouped:
            detail = "the message is printed once, and a prompt comes first"
            advice = "Then nothing is wrong. The counters tell: calls above 0 in moe-grouped-decode after a request."
            yield blocker("prefill_only", "suspected", prefill, detail=detail, advice=advice)
        yield reported_unflagged(prefill)
    if not_grouped:
        yield from suspects(situation, not_grouped[:1], required=False)
