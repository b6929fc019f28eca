import json

from cache.logs import DATA, EXAMPLE, grouped, router, timing

import moetrace


def verdict(outcome, feature):
    return next(verdict for verdict in json.loads(outcome.out)["verdicts"] if verdict["feature"] == feature)


def test_explain_gives_both_hit_rates(cli):
    outcome = cli("explain", EXAMPLE, "--require", "expert_cache")
    assert outcome.status == 0
    assert "57.7%" in outcome.out
    assert "85.9%" in outcome.out


def test_overflow_fails_a_requirement(cli):
    outcome = cli("explain", DATA / "slots-2.log.xz", "--json", "--require", "expert_cache")
    assert outcome.status == 1
    assert [found["code"] for found in verdict(outcome, "expert_cache")["blockers"]] == ["too_few_slots"]


def test_a_crash_is_the_first_thing_said(cli):
    assert "crashed" in cli("explain", DATA / "crash-during-graph-capture.log.xz").out.splitlines()[0]


def test_a_given_variable_settles_a_silent_router(cli, tmp_path):
    log = tmp_path / "server.log"
    log.write_text(f"{timing()}\n{grouped(calls=2400)}\n")
    outcome = cli("explain", log, "--json", "--env", "GGML_CUDA_MOE_EARLY_ROUTER=true")
    assert verdict(outcome, "early_router")["blockers"][0]["title"].endswith('is "true"')


def test_a_single_pasted_line_is_a_log(cli, tmp_path):
    log = tmp_path / "pasted.txt"
    log.write_text(router("dormant awaiting captured graph"))
    assert verdict(cli("explain", log, "--json"), "early_router")["state"] == "dormant"


def test_an_export_keeps_the_verdicts(cli, tmp_path):
    assert cli("export", EXAMPLE, "--out", tmp_path / "out").status == 0
    assert cli("explain", tmp_path / "out", "--json").out == cli("explain", EXAMPLE, "--json").out
    assert moetrace.load(tmp_path / "out").cache["demand_lookups"][1] == 6120
