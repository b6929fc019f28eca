import os
import re
import subprocess

import polars as pl
import pytest

import moetrace
from moetrace.parsers.nsys.program import find_nsys

EXPERT_BYTES = 3 * 256 * 128 * 34 // 32  # gate, up and down in q8_0
# b9222 exits while its logging thread is still printing. Pausing the log waits for that thread.
FINISH_THE_LOG = """
__attribute__((weak)) void *main_log(void) __asm__("_Z15common_log_mainv");
__attribute__((weak)) void pause_log(void *) __asm__("_Z16common_log_pauseP10common_log");
__attribute__((destructor)) static void finish(void) { if (pause_log) pause_log(main_log()); }
"""


@pytest.mark.parametrize("option", ["--probe", "--routing"])
def test_the_text_is_the_same(record, llama, tiny_moe, monkeypatch, option):
    monkeypatch.setenv("OMP_THREAD_LIMIT", "1")
    command = [llama.program("simple"), "-m", str(tiny_moe.path), "-n", "60", "ba de gi " * 8]
    plain = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    outcome = record(option, *command)
    assert "probe.log" in outcome.err
    assert outcome.out == plain
    assert len(plain) > 130


def test_reports_passes_experts_and_routes(record, llama, tiny_moe, tmp_path):
    record("--routing", *llama.completion(tiny_moe, "-ub", 8, prompt="a b c d e f", tokens=20))
    capture = moetrace.load(tmp_path / "out")
    passes = capture.probe_passes
    assert passes.filter("warmup")["width"].to_list() == [2]
    assert passes.filter(~pl.col("warmup"))["width"].to_list() == [8, 5] + [1] * 19
    assert set(passes["model"]) == {"4x256x16"}
    spent = capture.probe_splits.group_by("pass").agg(pl.sum("compute_ns")).join(passes, on="pass")
    assert spent.select(pl.col("compute_ns").is_between(1, pl.col("end_ns") - pl.col("start_ns")).all()).item()
    generating = capture.probe_matmuls.filter(graph=passes["graph"][-1])
    assert generating.select("tensor", "k", "rows").head(3).rows() == [
        ("blk.0.ffn_gate_exps.weight", 256, 128),
        ("blk.0.ffn_up_exps.weight", 256, 128),
        ("blk.0.ffn_down_exps.weight", 128, 256),
    ]
    same = generating.select("type", "n_experts", "top_k", "width", "buffer", "in_host", "backend", "on_cpu")
    assert same.rows() == [("q8_0", 16, 4, 1, "CPU_Mapped", True, "CPU", True)] * 12
    assert capture.probe_graphs.height == 4  # not one for each token, although the old build makes that many

    routes = pl.read_parquet(tmp_path / "out" / "routing.parquet")
    assert dict(routes["phase"].value_counts().rows()) == {"prefill": 13 * 3 * 4, "decode": 19 * 4 * 4}
    assert set(routes["step"]) == set(passes.filter(~pl.col("warmup"))["pass"])
    assert set(routes["bytes"]) == {EXPERT_BYTES}


@pytest.mark.parametrize("ubatch", [1, 8])
def test_routing_equals_what_llama_cpp_itself_shows(record, compiled, llama, tiny_moe, tmp_path, ubatch):
    """llama-eval-callback stops the graph at each tensor and prints it, in a run without the probe."""
    flags = ["-m", tiny_moe.path, "-p", "a b", "-t", 1, "-c", 1024, "-ub", ubatch]
    command = [llama.program("eval-callback"), *map(str, flags)]
    whole_log = os.environ | {"LD_PRELOAD": str(compiled("finish.so", FINISH_THE_LOG, "-shared", "-fPIC"))}
    shown = subprocess.run(command, capture_output=True, text=True, env=whole_log).stdout
    tables = re.findall(r"ffn_moe_topk-([012]) = .*\n((?:[^=]*\n)+?) *sum =", shown)
    expected = sorted((int(layer), [int(id) for id in re.findall(r"(\d+)\.0+", ids)]) for layer, ids in tables)
    record("--routing", *llama.completion(tiny_moe, "-ub", ubatch, prompt="a b", tokens=1))
    routes = pl.read_parquet(tmp_path / "out" / "routing.parquet").filter(pl.col("layer") < 3)
    assert sum(len(ids) for _, ids in expected) == 5 * 3 * 4
    assert sorted(routes.group_by("step", "layer").agg("expert").drop("step").rows()) == expected


def test_a_draft_model_is_told_apart(record, llama, tiny_moe, tiny_draft, tmp_path):
    flags = ["-m", tiny_moe.path, "-md", tiny_draft.path, "-p", "ba de", "-n", 8, "-t", 1, "-td", 1, "-c", 1024]
    assert record("--routing", llama.program("speculative"), *flags, "--temp", 0).status == 0
    passes = moetrace.load(tmp_path / "out").probe_passes
    assert set(passes.select("model", "main").rows()) == {("4x256x16", True), ("1x256x0", False)}
    assert passes["width"].min() == 1
    assert set(pl.read_parquet(tmp_path / "out" / "routing.parquet")["step"]) <= set(passes.filter("main")["pass"])


def test_explain_and_slots_answer_from_a_quiet_run(record, cli, new_llama, tiny_moe, tmp_path):
    record("--routing", *new_llama.completion(tiny_moe, "-lv", 3, prompt="ba de gi " * 8, tokens=40))
    assert "buffer size" not in (tmp_path / "out" / "stderr.log").read_text()
    capture = moetrace.load(tmp_path / "out")
    assert capture.passes.filter(phase="generation")["cpu_expert_layers"].to_list() == [4] * 39
    answer = moetrace.explain(capture).to_dict()
    assert answer["run"].items() >= {"n_layers": 4, "n_experts": 16, "top_k": 4, "host_expert_layers": 4}.items()
    assert {(found["phase"], found["cause"]) for found in answer["bottlenecks"]} >= {("generation", "cpu")}
    assert cli("slots", tmp_path / "out" / "routing.parquet").status == 0


def test_child_processes_share_the_log_and_no_prompt_is_in_it(record, llama, tiny_moe, tmp_path):
    command = llama.completion(tiny_moe, "--no-warmup", prompt="secret", tokens=30)
    record("--routing", "sh", "-c", '"$@" & "$@"; wait', "sh", *command)
    capture = moetrace.load(tmp_path / "out")
    assert capture.probe_passes["pid"].value_counts()["count"].to_list() == [30, 30]
    assert capture.unread_lines.is_empty()
    first, second = pl.read_parquet(tmp_path / "out" / "routing.parquet").partition_by("request", include_key=False)
    assert first.equals(second)
    assert not any("secret" in (tmp_path / "out" / name).read_text() for name in ("probe.log", "recording.json"))


@pytest.mark.slow
@pytest.mark.skipif(find_nsys() is None, reason="nsys is not installed")
def test_under_nsys_each_pass_and_split_has_its_range(cli, llama, tiny_moe, tmp_path):
    assert cli("record", "--probe", "--out", tmp_path, "--", *llama.completion(tiny_moe)).status == 0
    capture = moetrace.load(tmp_path)
    expected = {(pid, f"pass pass={number}") for pid, number in capture.probe_passes.select("pid", "pass").rows()}
    splits = capture.probe_splits.select("pid", "pass", "split").rows()
    expected |= {(pid, f"split pass={number} split={split}") for pid, number, split in splits}
    assert len(expected) >= 18
    assert set(capture.ranges.filter(domain="moetrace-probe").select("pid", "name").rows()) == expected
