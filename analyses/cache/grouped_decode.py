"""The verdict on `grouped_decode`: does the GPU drive the cache during decode?"""

from collections.abc import Iterator
from dataclasses import replace

from moetrace.analyses.cache import residency
from moetrace.analyses.cache.causes import RECORD, blocker, proven, ranked
from moetrace.analyses.cache.gates import GROUPED_GATES, shown, walk
from moetrace.analyses.cache.group_reasons import named_reasons, reported_unflagged, suspects
from moetrace.analyses.cache.runs import Places
from moetrace.analyses.cache.situation import Situation
from moetrace.analyses.verdicts import Blocker, State, Verdict
from moetrace.rules.expert_cache import DECODE_GROUPED, DECODE_LEGACY, ERROR, PLAN_UNAVAILABLE, outcome_name

_UNEXPLAINED = ("fallback", "required_unsupported")
_ERRORS = ("prepare_error", "finish_error")


def verdict(situation: Situation, cache: Verdict) -> Verdict:
    if situation.run.generation == "A":
        return Verdict("grouped_decode", "not_applicable", "This early build has only the legacy path.")
    inherited = [found for found in proven(cache.blockers) if found.code in ("not_cache_backed", "too_few_slots")]
    if any(found.code == "not_cache_backed" for found in inherited):
        failed = inherited
    else:
        failed = [*named_reasons(situation), *inherited, *_failures(situation), *_never_decoded(situation)]
        failed = _with_fallback(situation, failed)
    state, summary = _judge(situation, failed)
    if state == "engaged":
        failed = [replace(found, expected=True) for found in proven(failed)]
    blockers = ranked(failed)
    return Verdict("grouped_decode", state, summary, blockers, walk(GROUPED_GATES, blockers, _passed(situation)))


def _ran(situation: Situation) -> bool:
    return bool(situation.grouped_calls or situation.router_bound or situation.setting.traced_uploads)


def _counted_none(situation: Situation) -> Places:
    """The line that counts no grouped decode, if there was decode to count."""
    run = situation.run
    counter = next((run[name] for name in ("decode_grouped", "calls") if run[name].lines), run["owner_decode_grouped"])
    decoded = run["decoded_grouped_dumps"] or situation.fallback_calls or run["required_unsupported"]
    return counter.at if counter.is_zero and decoded and not _ran(situation) else ()


def _router_saw(situation: Situation, outcome: str) -> Places:
    messages = situation.run.said("router_outcome")
    return next((m.at for m in messages if m.count is not None and outcome_name(m.count, "C") == outcome), ())


def _failures(situation: Situation) -> Iterator[Blocker]:
    run = situation.run
    refusals = run.said("failed_required")
    if refusals or run["required_unsupported"]:
        times = max(run["required_unsupported"].sum, sum(message.times for message in refusals))
        said = dict.fromkeys(f'"{message.detail.strip()}"' for message in refusals if message.detail)
        detail = ", ".join([f"{times:,} times"] * (times > 1) + list(said)[:2])
        advice = (
            "Set --spec-draft-moe-expert-cache-size 0: the draft inherits the slots, and it is the draft that fails."
        )
        at = run.at("failed_required", "required_unsupported")
        yield blocker(
            "required_unsupported", "logged", at, detail=detail, advice=advice * _only_draft_failed(situation)
        )
    if errors := {name: count for name in _ERRORS if (count := max(run[name].sum, run[f"owner_{name}"].sum))}:
        at = run.at(*_ERRORS, *(f"owner_{name}" for name in _ERRORS))[:1]
        yield blocker("grouped_error", "logged", at, detail=" ".join(f"{k}={v}" for k, v in errors.items()))
    elif run["covered"] and run["calls"].is_zero:
        yield blocker("not_admitted", "derived", run.at("covered"), detail=f"covered={run['covered'].largest} calls=0")
    if run["registered"].is_zero and (run["decoded_grouped_dumps"] or situation.legacy_decode_ops):
        yield blocker("no_groups", "logged", run["registered"].at)


def _only_draft_failed(situation: Situation) -> bool:
    return bool(situation.run.said("draft_failed")) and not situation.run.said("request_failed")


def _never_decoded(situation: Situation) -> Iterator[Blocker]:
    run = situation.run
    decode_planned = any(plan.phase == "decode" or (plan.outcome or 0) >= 2 for plan in run.plans)
    decoded = run["decoded"] or run.said("fallback", "failed_required") or run["required_unsupported"] or run["covered"]
    if _ran(situation) or situation.fallback_calls or decode_planned or decoded:
        return
    prompts = run.at("prefill_ops", "prefill_grouped", "prefill_staged")
    if prompts and (run["decode_grouped"].is_zero or run["calls"].is_zero) and run["details"]:
        yield blocker("prefill_only", "derived", prompts[:1], detail="the counters show prompts and no decode step")


def _with_fallback(situation: Situation, failed: list[Blocker]) -> list[Blocker]:
    """Adds the fallback itself where no reason for it is known, and the suspects of what stays unexplained."""
    run, codes = situation.run, {found.code for found in proven(failed)}
    explained = bool(codes - set(_UNEXPLAINED))
    notice = run.at("fallback", "owner_fallback", "decode_staged") or _router_saw(situation, DECODE_LEGACY)
    notice = notice or next((p.at for p in run.plans if p.outcome_name in (DECODE_LEGACY, "DECODE_STAGED")), ())
    legacy = run.at("decode_ops") if situation.legacy_decode_ops and run["calls"].lines else ()
    prefill = _router_saw(situation, "PREFILL_LEGACY")
    if explained:
        return failed
    if error := _router_saw(situation, ERROR):
        failed.append(blocker("certificate_failed", "logged", error))
    if notice or legacy:
        failed.append(blocker("fallback", "logged" if notice else "derived", (notice or legacy)[:1]))
    silent = notice or legacy or (() if codes else _counted_none(situation))
    if prefill and not (notice or codes or _ran(situation)):
        if not silent:
            detail = "the message is printed once, and a prompt always comes first"
            failed.append(blocker("prefill_only", "suspected", prefill, detail=detail, advice=RECORD))
        failed.append(reported_unflagged(prefill))
    if "required_unsupported" in codes and _hides_reason(situation):
        failed += suspects(situation, run.at("failed_required", "required_unsupported")[:1], required=True)
    elif silent:
        failed += suspects(situation, silent[:1], required=False)
    return failed


def _hides_reason(situation: Situation) -> bool:
    details = [message.detail for message in situation.run.said("failed_required")]
    return not details or any(detail is None or detail.startswith(PLAN_UNAVAILABLE) for detail in details)


def _judge(situation: Situation, failed: list[Blocker]) -> tuple[State, str]:
    run, codes = situation.run, {found.code for found in proven(failed)}
    if _ran(situation):
        return _judge_ran(situation, codes)
    if "not_cache_backed" in codes:
        return "dormant", "It needs cache-backed experts."
    if "prefill_only" in codes:
        return "dormant", "No decode step ran."
    if _counted_none(situation):
        built = "No grouped plan was built (covered=0 calls=0)" if run["covered"].is_zero else "It never ran"
        refused = run["required_unsupported"].sum
        return "dormant", built + (f"; {refused:,} graphs that required one failed." if refused else ".")
    if codes == {"required_unsupported"} and (_only_draft_failed(situation) or run["decoded"]):
        return "unknown", f"A required plan was refused, but generation went on and no counter says how. {RECORD}"
    if codes:
        fatal = run.said("failed_group", "failed_capability", "failed_coverage", "failed_stream", "failed_required")
        if fatal:
            return "dormant", "A grouped plan was refused, which fails its graph; nothing shows one that ran."
        return "dormant", "Decode cannot take the grouped path; nothing shows a step that did."
    return "unknown", _why_unknown(situation)


def _judge_ran(situation: Situation, codes: set[str]) -> tuple[State, str]:
    run, calls, fell_back = situation.run, situation.grouped_calls, situation.fallback_calls
    if not calls:
        shown_by = (
            "The early router ran, which it does only" if situation.router_bound else "The trace has uploads made"
        )
        return "partial" if codes else "engaged", f"{shown_by} in grouped decode."
    slower = fell_back + run["host_calls"].sum
    counted = any(run[name].lines for name in ("decode_ops", "decode_staged", "owner_fallback")) or slower
    negligible = counted and slower <= residency.NEGLIGIBLE_SHARE * (calls + fell_back)
    errors = codes & {"required_unsupported", "grouped_error"} or run.said("decode_failed", "request_failed")
    if not codes or (negligible and not errors):
        return "engaged", f"{calls:,} layer executions ran grouped" + (
            f", {fell_back:,} did not." if fell_back else "."
        )
    if run["host_calls"]:
        return (
            "partial",
            f"{calls:,} layer executions ran grouped, {run['host_calls'].sum:,} of them staged by the host.",
        )
    if fell_back:
        return "partial", f"{calls:,} of {calls + fell_back:,} layer executions ran grouped; the rest fell back."
    return "partial", f"{calls:,} layer executions ran grouped, but some plans or executions failed."


def _why_unknown(situation: Situation) -> str:
    run = situation.run
    if _router_saw(situation, "PREFILL_LEGACY"):
        return "The first graph was planned as PREFILL_LEGACY, as a prompt is. Nothing shows how decode was planned."
    if run["calls"]:
        return "This build counts grouped prompts as calls too; the moe-grouped-paths line would show decode."
    if run["calls"].is_zero:
        return "It counts no calls, but no line shows that tokens were generated in that interval."
    if any(plan.outcome_name == DECODE_GROUPED for plan in run.plans):
        return "A grouped plan was compiled; the counters that show whether it ran go to stdout."
    if run["summaries"] and not run["details"]:
        return f"The summary line leaves it out. {RECORD}"
    return f"No moe-grouped-decode line. {RECORD}"


def _passed(situation: Situation) -> dict[str, Places]:
    run = situation.run
    if _ran(situation):
        return dict.fromkeys((gate.name for gate in GROUPED_GATES), situation.grouped_at or situation.router_bound)
    compiled = next((plan.at for plan in run.plans if plan.outcome_name == DECODE_GROUPED), ())
    planned = compiled or (run.at("covered") if run.generation != "E" else ())
    decode = next((plan.at for plan in run.plans if (plan.outcome or 0) >= 2), ())
    return shown(**dict.fromkeys((gate.name for gate in GROUPED_GATES[:-1]), planned)) | shown(
        cache=situation.cached_buffer or residency.in_use(situation) or run.at("registered"),
        registered=run.at("registered"),
        decode=decode or run.at("fallback", "owner_fallback", "decode_staged", "failed_group"),
    )
