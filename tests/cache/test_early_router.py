import polars as pl
import pytest
from cache.logs import gates, grouped, judge, paths, prefetch, proven, router, suspected, timing

from moetrace.parsers.schemas import SCHEMAS

HEALTHY = (timing(), grouped(calls=2400))
VARIABLE = "GGML_CUDA_MOE_EARLY_ROUTER"
UNBOUND = router("group=3 prediction=disabled reason=unsupported router index input; grouped demand unchanged")


def coverage(bound):
    return router(f"graph coverage={bound}/24 optimized={bound} native=0; unbound groups use grouped demand")


def generation_e(captures=1, **account):
    return timing(), grouped("E", 2400), paths(decode_grouped=2400, captures=captures), prefetch(**account)


def test_messages_of_the_warm_up_do_not_count_once_it_engages():
    warm_up = (router("outcome-not-decode-grouped outcome=0"), router("dormant awaiting captured graph"), coverage(0))
    lanes = [router(f"calls=9 predicted_experts={count} useful_experts=30 staging_bytes=1") for count in (40, 60)]
    judged = judge(*warm_up, coverage(24), *HEALTHY, *lanes)
    assert judged.states == ("engaged",) * 3
    assert not any(verdict.blockers for verdict in judged.verdicts)
    assert set(gates(judged.router).values()) == {"passed"}
    assert judged.findings["router_precision"].figures["precision"] == 0.6


def test_a_working_router_proves_grouped_decode():
    assert judge(coverage(24)).states == ("engaged",) * 3


@pytest.mark.parametrize(("bound", "state"), [(23, "engaged"), (12, "partial"), (0, "dormant")])
def test_unbound_layers(bound, state):
    verdict = judge(UNBOUND, coverage(bound), *HEALTHY).router
    assert (verdict.state, verdict.blockers[0].expected) == (state, state == "engaged")
    assert verdict.blockers[0].title.endswith("unsupported router index input")


@pytest.mark.parametrize(("steps", "state"), [(1, "unknown"), (9, "dormant")])
def test_the_first_step_never_binds(steps, state):
    assert judge(*[coverage(0)] * steps).router.state == state


def test_few_bound_layers_need_no_reason_to_be_partial():
    verdict = judge(coverage(0), coverage(12), *HEALTHY).router
    assert (verdict.state, proven(verdict)) == ("partial", {"router_unbound": "logged"})


def test_awaiting_a_graph():
    verdict = judge(router("dormant awaiting captured graph")).router
    assert (verdict.state, proven(verdict)) == ("dormant", {"no_captured_graph": "logged"})
    assert (gates(verdict)["switch"], gates(verdict)["captured"]) == ("passed", "failed")


def test_outcome_0_beside_grouped_decode_saw_only_the_prompt():
    judged = judge(router("outcome-not-decode-grouped outcome=0"), *HEALTHY)
    assert judged.states == ("engaged", "engaged", "unknown")
    assert (proven(judged.router), suspected(judged.router)) == ({}, {"no_captured_graph"})


@pytest.mark.parametrize(
    ("outcome", "name", "code"), [(2, "DECODE_LEGACY", "fallback"), (3, "ERROR", "certificate_failed")]
)
def test_other_outcomes_are_about_decode(outcome, name, code):
    verdict = judge(router(f"outcome-not-decode-grouped outcome={outcome}")).router
    assert (verdict.state, proven(verdict)) == ("dormant", {code: "logged"})
    assert name in verdict.summary


@pytest.mark.parametrize("value", ["true", "0", "", "1 "])
def test_only_1_switches_it_on(value):
    verdict = judge(*HEALTHY, env={VARIABLE: value}).router
    assert (verdict.state, proven(verdict)) == ("dormant", {"router_off": "derived"})


def test_one_given_variable_says_nothing_of_the_others():
    verdict = judge(*HEALTHY, env={"GGML_CUDA_DISABLE_GRAPHS": "1"}).router
    assert (verdict.state, verdict.blockers) == ("unknown", ())


def test_generation_c_needs_a_graph_only_with_the_copy_engine():
    env = {VARIABLE: "1", "GGML_CUDA_DISABLE_GRAPHS": "1"}
    assert judge(*HEALTHY, env=env).router.state == "unknown"
    assert proven(judge(*HEALTHY, env=env | {f"{VARIABLE}_COPY_ENGINE": "1"}).router) == {
        "no_captured_graph": "derived"
    }


def test_a_look_ahead_may_explain_an_assertion():
    judged = judge(
        "moe-cache.cu:90: GGML_ASSERT(copy_engine) failed", env={VARIABLE: "1", f"{VARIABLE}_LOOKAHEAD": "1"}
    )
    assert suspected(judged.router) == {"lookahead"}


def test_generation_e_engaged():
    draft = "moe-prepack: disabled reason=requires single-row independent or bounded speculative MAIN decode"
    pairs = router("pairs=23 groups=24 pageable=0 mapped_h2d=1 lookahead=1 rows=1 routes=8 candidate_percent=0")
    judged = judge(draft, pairs, *generation_e(calls=2300, copied_bytes=1000, used_bytes=800))
    assert (judged.router.state, proven(judged.router)) == ("engaged", {})
    assert judged.findings["router_precision"].figures["precision"] == 0.8
    assert judge(draft).router.state == "unknown"
    assert judge(pairs, *generation_e()).router.state == "dormant"


def test_generation_e_prints_zeros_when_it_is_off():
    verdict = judge(*generation_e()).router
    assert (verdict.state, proven(verdict), suspected(verdict)) == ("dormant", {}, {"router_off"})
    assert proven(judge(*generation_e(captures=0)).router) == {"no_captured_graph": "derived"}


def test_generation_e_disables_it():
    verdict = judge("moe-prepack: disabled reason=optional host budget", *generation_e()).router
    assert (verdict.state, proven(verdict), suspected(verdict)) == ("dormant", {"router_disabled": "logged"}, set())


def test_an_unset_variable_proves_nothing_of_a_build_with_a_flag():
    facts = pl.DataFrame([{"name": "environment_known"}], schema=SCHEMAS["facts"])
    later = (timing(), grouped("E"), paths(decode_staged=2400))
    verdict = judge(*later, facts=facts).router
    assert "router_off" in suspected(verdict)
    assert proven(judge(*later, facts=facts, env={"--parallel": "1"}).router)["router_off"] == "derived"
    assert proven(judge(*HEALTHY, facts=facts).router) == {"router_off": "derived"}


def test_its_totals_outweigh_the_empty_coverage_of_first_steps():
    verdict = judge(*[coverage(0)] * 9, *HEALTHY, router("calls=2000 predicted_experts=9 useful_experts=5")).router
    assert (verdict.state, verdict.summary, verdict.blockers) == ("engaged", "It prefetches.", ())
