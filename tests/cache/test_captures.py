"""Real logs of generation A, and other people's."""

import pytest
from cache.logs import DATA, EXAMPLE, gates, judge, proven, read, suspected, unpacked


def test_demand_hit_rate_is_far_below_the_printed_one():
    decode = read(unpacked(EXAMPLE)).cache.filter(phase="decode")
    assert decode["dump", "request", "tokens"].rows() == [(0, 0, 64), (1, 65, 64), (2, None, None)]
    assert decode["printed_hit_rate", "demand_hit_rate"].row(0) == pytest.approx((0.8590, 0.5770), abs=5e-5)
    assert decode["printed_hit_rate", "demand_hit_rate"].row(2) == (None, None)
    assert decode["demand_lookups"][0] == 765 * 8  # each op needs top_k experts
    assert decode["upload_bytes_per_token"][0] == pytest.approx(2399.10 * 2**20 / 64)


def test_a_working_legacy_cache():
    judged = judge(unpacked(EXAMPLE))
    assert judged.states == ("engaged", "not_applicable", "not_applicable")
    assert not judged.warnings
    assert set(gates(judged.cache).values()) == {"passed"}
    assert "57.7% then 46.6%" in judged.findings["demand_hit_rate"].message
    assert "85.9% then 82.2%" in judged.findings["demand_hit_rate"].message
    assert judged.findings["top_misses"].figures["tensor"] == "blk.0.ffn_down_exps.weight"
    assert judged.findings["top_misses"].figures["upload_bytes"] == pytest.approx((446.66 + 530.33) * 2**20)
    uploaded = judged.findings["upload_per_token"].figures["upload_bytes_per_token"]
    assert uploaded == pytest.approx((2399.10 + 2955.94) * 2**20 / 128, rel=1e-3)


def test_overflow_is_not_a_hit_rate():
    text = unpacked(DATA / "slots-2.log.xz")
    judged = judge(text)
    assert (judged.cache.state, proven(judged.cache)) == ("dormant", {"too_few_slots": "logged"})
    assert "2 slots for 8 experts" in judged.cache.blockers[0].title
    assert "at least 8" in judged.cache.blockers[0].advice
    assert not judged.findings
    assert read(text).cache["printed_hit_rate"].null_count() == 6


@pytest.mark.parametrize("kept", ["stdout", "stderr"])
def test_overflow_shows_on_either_stream(kept):
    lines = unpacked(DATA / "slots-2.log.xz").splitlines()
    judged = judge(*(line for line in lines if line.startswith("moe-cache-") == (kept == "stdout")))
    assert proven(judged.cache) == {"too_few_slots": "logged" if kept == "stdout" else "derived"}


def test_a_quiet_log_may_be_stock_and_is_told_of_no_fork():
    judged = judge(unpacked(DATA / "slots-32-quiet.log.xz"))
    assert judged.states == ("unknown",) * 3
    assert (proven(judged.cache), suspected(judged.cache)) == ({}, set())


def test_a_crash_is_urgent_and_has_its_remedy():
    judged = judge(unpacked(DATA / "crash-during-graph-capture.log.xz"))
    crash = judged.warnings["crash"]
    assert crash.urgent
    assert crash.evidence[0].line == 159
    assert "stream is capturing" in crash.message
    assert "GGML_CUDA_DISABLE_GRAPHS=1" in crash.message
    assert judged.states == ("unknown",) * 3


def test_runs_in_one_file_are_judged_apart():
    judged = judge(unpacked(DATA / "slots-2.log.xz"), unpacked(EXAMPLE))
    assert judged.cache.state == "partial"
    assert judged.cache.blockers[0].title.startswith("Run 1: Too few slots")
    assert judged.findings["demand_hit_rate"].message.startswith("Run 2: ")


CASES = {
    "dynamic-backend-no-stats": (("unknown", "unknown", "unknown"), set(), set()),
    "early-router-outcome-0": (("unknown", "unknown", "unknown"), set(), set()),
    "layer-split-route-abort": (("unknown", "dormant", "dormant"), {"route"}, {"decode_failed"}),
    "legacy-counters-reset-per-request": (("engaged", "unknown", "unknown"), set(), set()),
    "mtp-required-unsupported": (("unknown", "dormant", "dormant"), {"required_unsupported"}, set()),
    "mtp-target-plan-unavailable": (("unknown", "dormant", "dormant"), {"required_unsupported"}, {"decode_failed"}),
    "pinned-alloc-experts-on-cpu": (("dormant", "dormant", "dormant"), {"not_cache_backed"}, set()),
    "pinned-alloc-pageable-fallback": (("unknown", "unknown", "unknown"), set(), {"pageable_experts"}),
    "two-gpu-grouped-healthy": (("engaged", "engaged", "unknown"), set(), set()),
}


@pytest.fixture
def case(shared):
    return lambda name: judge((shared / f"cases/moe-cache/{name}.log").read_text())


@pytest.mark.parametrize("name", CASES)
def test_a_public_case_gets_what_its_log_supports(case, name):
    judged = case(name)
    codes = {code for verdict in judged.verdicts for code in proven(verdict)}
    assert (judged.states, codes, set(judged.warnings)) == CASES[name]


def test_the_reporters_readings_are_only_suspected(case):
    assert suspected(case("early-router-outcome-0").router) == {"prefill_only", "unflagged_decode"}
    mtp = case("mtp-required-unsupported")
    assert suspected(mtp.grouped) >= {"capability", "route"}
    assert "too_few_slots" not in suspected(mtp.grouped)
    assert all(figure in mtp.grouped.summary for figure in ("95", "63", "covered=0 calls=0"))
    assert mtp.findings["legacy_speed_change"].basis == "suspected"
    assert "10.15 to 16.68" in mtp.findings["legacy_speed_change"].message


def test_healthy_cases_have_no_blocker(case):
    for name in ("two-gpu-grouped-healthy", "legacy-counters-reset-per-request"):
        assert not any(verdict.blockers for verdict in case(name).verdicts)
