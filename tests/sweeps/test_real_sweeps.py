"""Each table must give the answer that its owner was after."""

import json

import pytest

from moetrace import explain, load
from moetrace.analyses.sweeps import conclusions, sweep_frame


@pytest.fixture
def public(shared):
    return lambda name: conclusions(load(shared / "cases/placement" / name))


@pytest.fixture
def measured(shared):
    return lambda name: conclusions(load(shared / "captures/host-experts/sweeps" / name))


def finding(answer, code, test=None):
    return next(one for one in answer.findings if one.code == code and test in (None, one.figures.get("test")))


def actions(answer):
    return {action.code: action for action in answer.actions}


def best(answer):
    return {one.test: one for one in answer.best}


@pytest.mark.slow
def test_every_best_of_the_index(shared, cli):
    folder = shared / "cases/placement"
    cases = [case for case in json.loads((folder / "index.json").read_text()) if "best" in case["facts"]]
    assert len(cases) >= 5
    for case in cases:
        found = json.loads(cli("explain", folder / case["file"], "--json").out)["best"]
        for test, settings in case["facts"]["best"].items():
            wanted = {name.replace("threads", "n_threads"): value for name, value in settings.items()}
            assert {one["test"]: one["settings"] for one in found}[test] == wanted


def test_the_cost_of_a_host_layer(public):
    answer = public("stock-bench-ncmoe-gemma26b-rtx3050.md")
    assert finding(answer, "host_layer_cost", "tg128").figures["token_ns_per_layer"] == pytest.approx(0.85e6, rel=0.02)
    assert "(1.37x)" in finding(answer, "host_layer_cost", "tg128").message
    assert "(1.55x)" in finding(answer, "host_layer_cost", "pp512").message
    assert actions(answer)["more_experts_on_gpu"].args == ("--n-cpu-moe", "17")


def test_a_grid_whose_counts_exceed_the_layers(public):
    answer = public("stock-bench-ncmoe-x-ub-gemma26b-r9700.md")
    cost = finding(answer, "host_layer_cost", "tg256")
    assert cost.figures["token_ns_per_layer"] == pytest.approx(1.1e6, rel=0.1)
    assert "32 and 64 are one placement" in cost.message
    assert finding(answer, "ubatch_gain", "pp2048").figures["speedup"] == pytest.approx(3.2, abs=0.05)
    assert [one.figures["test"] for one in answer.findings if one.code == "ubatch_gain"] == ["pp2048"]


def test_threads_beyond_the_noise_gain_nothing(public):
    answer = public("stock-bench-threads-gemma26b-rtx3050.md")
    assert best(answer)["tg128"].ties == ({"n_threads": 8},)
    assert (best(answer)["pp512"].settings, len(best(answer)["pp512"].ties)) == ({}, 5)
    assert "1.19x" in finding(answer, "thread_gain").message
    assert [action.args for action in answer.actions] == [("-t", "8")]


def test_a_ubatch_sweep_flattens(public):
    answer = public("ik-bench-ub-sweep-dslite.md")
    assert best(answer)["pp4096"].ties == ({"n_ubatch": 2048},)
    assert finding(answer, "ubatch_gain").figures["flattens_at"] == 2048
    assert "caps -ub at 2048" in finding(answer, "ubatch_gain").message
    (action,) = answer.actions
    assert (action.code, action.args) == ("raise_ubatch", ("-ub", "2048"))
    assert action.low < 1804.31 / 973.29 < action.high


def test_an_old_ik_uploads_from_32_tokens_and_has_no_flag_for_that(public):
    answer = public("ik-bench-width-cliff-32.md")
    assert finding(answer, "offload_crossover").figures["offload_from_width"] == 32
    (action,) = answer.actions
    assert (action.code, action.args, action.env) == ("raise_offload_threshold", (), {})
    assert "ik_llama.cpp" in action.summary


def test_iks_scaled_threshold_starts_too_late(public):
    answer = public("ik-bench-width-threshold-scaled.md")
    assert finding(answer, "offload_start").figures["offload_from_width"] == 1024
    (action,) = answer.actions
    assert "offload-batch-size=16" in action.summary
    assert action.low < 27.94 / 21.24 < action.high


def test_interleaved_types_that_are_never_offloaded(public):
    assert "IQ4_K_R4" in actions(public("ik-bench-r4-cpu-only.md"))["allow_offload"].summary
    assert list(actions(public("ik-bench-r4-offloaded.md"))) == ["raise_ubatch"]


def test_sweep_bench_gives_the_cost_of_context(public):
    answer = public("stock2025-qwen30b-all-gpu-healthy.log")
    figures = finding(answer, "context_cost").figures
    assert (round(figures["first_tps"]), round(figures["last_tps"])) == (140, 85)
    assert not answer.actions


@pytest.mark.parametrize(
    ("table", "asked"),
    [("cases/placement/stock-sweep-cpu-fa-on.md", True), ("captures/host-experts/sweeps/ncmoe.md", False)],
)
def test_the_log_above_a_table_is_asked_for_only_where_the_tool_prints_one(shared, table, asked):
    assert ("partial_log" in [notice.code for notice in explain(shared / table).warnings]) == asked


def test_two_pasted_sweep_bench_tables_are_ranked_empty_and_full(shared, tmp_path):
    texts = ((shared / f"cases/placement/stock-sweep-cpu-fa-{state}.md").read_text() for state in ("on", "off"))
    (tmp_path / "both.md").write_text("\n".join(texts))
    found = best(conclusions(load(tmp_path / "both.md")))
    assert (found["tg128"].settings, found["tg128"].tps) == ({"n_depth": 0, "table": "1"}, 23.67)
    assert (found["tg128 @ d3584"].settings, found["tg128 @ d3584"].tps) == ({"table": "2"}, 17.92)


@pytest.mark.parametrize("form", ["md", "jsonl"])
def test_our_own_sweeps_in_either_form(measured, form):
    layers = measured(f"ncmoe.{form}")
    assert best(layers)["tg32"].settings == {"n_cpu_moe": 0}
    assert finding(layers, "host_layer_cost", "tg32").figures["token_ns_per_layer"] == pytest.approx(0.77e6, rel=0.05)
    assert not any("one placement" in one.message for one in layers.findings)
    assert actions(measured(f"threads.{form}"))["threads"].args == ("-t", "8")
    assert actions(measured(f"ubatch.{form}"))["raise_ubatch"].args == ("-ub", "4096", "-b", "4096")
    widths = measured(f"widths.{form}")
    assert 256 < finding(widths, "offload_crossover").figures["offload_wins_from_width"] < 512
    assert [action.env for action in widths.actions] == [{"GGML_OP_OFFLOAD_MIN_BATCH": "288"}]


def test_iks_offload_starts_at_512(measured):
    answer = measured("ik-ubatch.md")
    assert finding(answer, "offload_start").figures["offload_from_width"] == 512
    assert answer.actions[0].args == ("-ub", "2048")


def test_the_offload_threshold_is_told_once_and_blames_no_kernel(shared, tmp_path):
    table = (shared / "cases/placement/ik-bench-width-cliff-32.md").read_text().replace("ds2", "deepseek2")
    (tmp_path / "bench.md").write_text(table)
    assert "MMVQ" not in str(load(tmp_path / "bench.md").cliffs["rule"].to_list())
    notable = [one.code for one in explain(tmp_path / "bench.md").findings if one.notable]
    assert "offload_crossover" in notable
    assert "width_cliff" not in notable


def test_the_frame_of_a_grid(shared):
    frame = sweep_frame(load(shared / "cases/placement/stock-bench-ncmoe-x-ub-gemma26b-r9700.md"))
    grid = frame.filter(test="pp2048")
    assert grid["x"].unique(maintain_order=True).to_list() == ["0", "4", "8", "16", "32", "64"]
    assert grid.filter("best").select("x_name", "x", "y_name", "y", "tps").rows() == [
        ("--n-cpu-moe", "0", "-ub", "2048", 1908.18)
    ]
    assert frame.filter(test="tg256")["y"].to_list() == [None] * 6
