import pytest
from cache.logs import (
    CERTIFICATE,
    FALLBACK,
    LOAD,
    REFUSED,
    gates,
    grouped,
    judge,
    model,
    owner,
    paths,
    phase,
    plan,
    proven,
    router,
    summary,
    suspected,
    timing,
)

from moetrace.rules.expert_cache import GROUP_REASONS

PROMPT = phase("prefill", ops=72, overflow_ops=72)
STRAY = phase("decode", ops=9, l1_misses=72, h2d_mib=60)
LEGACY = phase("decode", ops=7200, unique_max=8, l1_hits=40000, l1_misses=17600)
SHUTDOWN = (grouped(), phase("prefill"), phase("decode"))
SOFT = {"route", "consumer_equivalence", "materialization"}


@pytest.mark.parametrize("generation", ["B", "C"])
def test_a_healthy_run_raises_no_alarm(generation):
    dump = (grouped(generation, 2400, h2d_banks=14400, h2d_bytes=101 << 20), PROMPT, STRAY)
    judged = judge(model(), timing(), *dump, *SHUTDOWN)
    assert judged.states == ("engaged", "engaged", "unknown")
    assert not any(verdict.blockers for verdict in judged.verdicts)
    assert set(gates(judged.grouped).values()) == {"passed"}
    assert judged.findings["grouped_hit_rate"].figures["hit_rate"] == 0.75
    assert judged.findings["upload_per_token"].figures["upload_bytes_per_token"] == 2**20
    assert "demand_hit_rate" not in judged.findings  # it would describe the prompt's last layer


def test_a_dump_without_a_request_proves_nothing():
    judged = judge(*SHUTDOWN)
    assert judged.states == ("unknown",) * 3
    assert not any(verdict.blockers for verdict in judged.verdicts)


def test_owner_lines_are_not_added_to_the_aggregate():
    assert "2,400 layer" in judge(owner(0, 1000), owner(1, 1400), grouped(calls=2400)).grouped.summary
    assert "2,400 layer" in judge(owner(0, 1000), owner(1, 1400)).grouped.summary


def test_one_gpu_of_two_falls_back():
    judged = judge(plan(1, 0), plan(2, 8), FALLBACK, timing(), owner(0, 1200), owner(1, legacy=1200))
    assert judged.states[:2] == ("engaged", "partial")
    assert "1,200 of 2,400" in judged.grouped.summary
    assert (proven(judged.grouped), suspected(judged.grouped)) == ({"route": "logged"}, set())


def test_a_rare_fallback_is_expected():
    judged = judge(FALLBACK, timing(), owner(0, 24000, legacy=24))
    assert (judged.grouped.state, proven(judged.grouped), suspected(judged.grouped)) == ("engaged", {}, set())


def test_fallback_zero_proves_nothing_in_generation_c():
    judged = judge(timing(), grouped(calls=1200), PROMPT, phase("decode", ops=3600, l1_hits=9, l1_misses=1))
    assert (judged.grouped.state, proven(judged.grouped)) == ("partial", {"fallback": "derived"})
    assert [gates(judged.grouped)[name] for name in ("route", "structure", "plan")] == ["unknown", "passed", "failed"]


def test_plans_of_both_kinds_without_counters():
    assert judge(plan(1, 0), plan(2, 8)).grouped.state == "partial"


def test_a_fallback_without_a_reason_lists_the_suspects():
    judged = judge(FALLBACK, timing(), grouped(), PROMPT, LEGACY)
    assert judged.states == ("engaged", "dormant", "dormant")
    assert (proven(judged.grouped), suspected(judged.grouped)) == ({"fallback": "logged"}, SOFT | {"too_few_slots"})


@pytest.mark.parametrize(("sequences", "possible"), [(4, False), (5, True)])
def test_known_sizes_clear_the_slots(sequences, possible):
    judged = judge(model(sequences=sequences), FALLBACK)
    assert ("too_few_slots" in suspected(judged.grouped)) == possible


def test_slots_below_top_k_explain_a_fallback():
    judged = judge(model(slots=4), FALLBACK)
    assert (proven(judged.grouped), suspected(judged.grouped)) == ({"too_few_slots": "derived"}, set())


@pytest.mark.parametrize(
    ("lines", "certain", "possible"),
    [
        ((model(slots=16), plan(3, 2, rows=4)), {"too_few_slots": "derived"}, set()),
        ((model(slots=32), plan(3, 2, rows=4)), {"execution": "logged"}, set()),
        ((plan(2, 2),), {"execution": "logged"}, {"too_few_slots"}),
    ],
)
def test_reason_2_has_two_meanings(lines, certain, possible):
    verdict = judge(*lines).grouped
    assert (proven(verdict), suspected(verdict)) == (certain, possible)


@pytest.mark.parametrize("number", range(3, 16))
@pytest.mark.slow
def test_each_group_reason_is_a_code(number):
    name = GROUP_REASONS[number]
    fatal = f"{CERTIFICATE}semantic_group=2 layout=1 domain=0 tensor=blk.7.ffn_up_exps.weight graph={name}({number})"
    for line in (plan(2, number), plan(3, number, rows=1), fatal):
        verdict = judge(line).grouped
        assert (verdict.state, proven(verdict)) == ("dormant", {name: "logged"})
        assert list(gates(verdict).values()).count("failed") == 1
    assert "layer 7" in verdict.blockers[0].title


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("semantic_group=1 role=0 tensor=blk.1.x type=iq1_m capability=UNSUPPORTED_CONSUMER graph=6", "capability"),
        ("semantic_group=1 role=0 tensor=blk.1.x type=q4_K capability=OK graph=7", "consumer_equivalence"),
        ("cached_mmid=3 coverage=active_lora(5) semantic_group=4294967295 role=0 tensor=blk.1.x", "coverage"),
        ("semantic_group=4 has no single CUDA stream", "stream"),
        ("semantic_group=4 layout=1 domain=0 tensor=blk.4.x graph=new_reason(99)", "certificate_failed"),
    ],
)
def test_certificate_forms(text, code):
    assert proven(judge(CERTIFICATE + text).grouped) == {code: "logged"}


@pytest.mark.parametrize("line", [plan(0, 1), plan(0, 2), plan(1, 2, rows=512), plan(1, 0), plan(2, 0, rows=1)])
def test_plans_of_prompts_and_good_plans_are_no_fault(line):
    verdict = judge(line).grouped
    assert (verdict.state, verdict.blockers) == ("unknown", ())


def test_generation_e_counts_prompts_as_calls():
    assert judge(timing(), grouped("E", 48)).grouped.state == "unknown"
    staged = judge(timing(), grouped("E", 48), paths(prefill_grouped=48, decode_staged=2400))
    assert (staged.grouped.state, proven(staged.grouped)) == ("dormant", {"fallback": "logged"})
    healthy = judge(timing(), grouped("E", 2448), paths(decode_grouped=2400, cache_hits=90, cache_misses=10))
    assert healthy.grouped.state == "engaged"
    assert healthy.findings["grouped_hit_rate"].figures["hit_rate"] == 0.9


def test_prompts_alone():
    judged = judge(router("outcome-not-decode-grouped outcome=0"), timing(tokens=1), grouped(), PROMPT, STRAY)
    assert judged.states == ("unknown", "dormant", "dormant")
    assert (proven(judged.router), suspected(judged.router)) == ({"prefill_only": "derived"}, set())


def test_legacy_decode_rules_out_prompts_alone():
    judged = judge(router("outcome-not-decode-grouped outcome=0"), timing(), grouped(), PROMPT, LEGACY)
    assert judged.states == ("engaged", "dormant", "dormant")
    assert suspected(judged.grouped) == SOFT | {"too_few_slots", "unflagged_decode"}


def test_host_staging_is_too_few_slots():
    judged = judge(timing(), grouped(calls=2400, host_calls=2400))
    assert judged.states == ("partial", "partial", "dormant")
    assert all(proven(verdict) == {"too_few_slots": "logged"} for verdict in judged.verdicts)


@pytest.mark.parametrize(
    ("counters", "state", "code"),
    [
        ({"covered": 24, "plan_calls": 3}, "dormant", "not_admitted"),
        ({"calls": 1, "completed": 0, "prepare_error": 1}, "dormant", "grouped_error"),
        ({"calls": 2400, "completed": 2399, "finish_error": 1}, "partial", "grouped_error"),
        ({"calls": 2400, "required_unsupported": 99}, "partial", "required_unsupported"),
    ],
)
def test_failures_after_planning(counters, state, code):
    verdict = judge(timing(), grouped(**counters)).grouped
    assert (verdict.state, set(proven(verdict))) == (state, {code})


def test_no_registered_groups():
    judged = judge(timing(), summary(hits=5, misses=5), grouped(registered=0), PROMPT, LEGACY)
    assert (judged.cache.state, proven(judged.grouped)) == ("engaged", {"no_groups": "logged"})


def test_a_failing_draft_says_nothing_of_the_target():
    lines = (REFUSED, "E llama_decode: failed to decode, ret = -3", "E spec draft: llama_decode[0] returned -3")
    judged = judge(*lines, timing())
    assert (judged.grouped.state, proven(judged.grouped)) == ("unknown", {"required_unsupported": "logged"})
    assert judged.grouped.blockers[0].advice.startswith("Set --spec-draft-moe-expert-cache-size 0")
    assert set(judged.warnings) == {"draft_failed"}


def test_a_plan_line_uncovers_the_reason_of_a_refusal():
    verdict = judge(plan(2, 7), REFUSED).grouped
    assert set(proven(verdict)) == {"consumer_equivalence", "required_unsupported"}
    assert not suspected(verdict)


def test_a_later_run_does_not_hide_an_earlier_one():
    judged = judge(LOAD, FALLBACK, timing(), grouped(), LOAD, timing(), grouped(calls=2400), LOAD)
    assert judged.grouped.state == "partial"
    assert judged.grouped.summary.startswith("Run 1: No grouped plan")
    assert "Run 2: 2,400" in judged.grouped.summary


def test_decode_planned_as_prefill_in_a_whole_log():
    lines = (plan(0, 1), plan(0, 1), timing(), grouped(), PROMPT, LEGACY)
    assert proven(judge(LOAD, *lines).grouped) == {"unflagged_decode": "derived"}
    assert proven(judge(*lines).grouped) == {"fallback": "derived"}  # an excerpt may lack the decode plan


def test_one_overflow_shows_that_routes_exceed_slots():
    judged = judge(FALLBACK, timing(), grouped(), phase("decode", ops=7200, overflow_ops=3))
    assert (judged.cache.state, proven(judged.grouped)) == ("engaged", {"too_few_slots": "derived"})


def test_too_few_slots_do_not_explain_a_refusal():
    verdict = judge(model(slots=2), REFUSED).grouped
    assert set(proven(verdict)) == {"too_few_slots", "required_unsupported"}
    assert suspected(verdict) == SOFT | {"capability"}


def test_concurrent_requests_share_their_uploads():
    judged = judge(timing(100), grouped(calls=2400, h2d_bytes=200 << 20), timing(100), grouped())
    assert judged.findings["upload_per_token"].figures["upload_bytes_per_token"] == 2**20


def test_too_few_slots_are_not_given_as_the_cause_of_refusals():
    refusal, slots = judge(model(slots=2), timing(), grouped(required_unsupported=95)).grouped.blockers[:2]
    assert (refusal.code, slots.code) == ("required_unsupported", "too_few_slots")
    assert slots.advice.endswith("That will not end the refusals.")


@pytest.mark.parametrize(
    ("said", "code"), [("incomplete cached MMID coverage", "coverage"), ("incoherent grouped streams", "stream")]
)
def test_a_refusal_that_names_its_cause(said, code):
    verdict = judge(f"E moe-cache: required grouped execution failed: {said}").grouped
    assert (proven(verdict), suspected(verdict)) == ({"required_unsupported": "logged", code: "logged"}, set())
    assert "hides" not in verdict.blockers[0].advice


def test_grouped_prompts_alone_are_prefill_only():
    verdict = judge(plan(1, 0, rows=40), timing(tokens=1), grouped("E", 24), paths(prefill_grouped=24)).grouped
    assert (verdict.state, proven(verdict)) == ("dormant", {"prefill_only": "derived"})


def test_plan_lines_rule_out_a_low_verbosity():
    assert suspected(judge(plan(1, 0), timing()).cache) == {"dynamic_backend"}
