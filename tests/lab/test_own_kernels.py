import json
import lzma
import shlex
import subprocess

import pytest

import moetrace
from moetrace import charts, lab
from moetrace.analyses.views.workload import Workload
from moetrace.cli import _parser
from moetrace.commands import bench
from moetrace.instrumented.bench import arms, measure
from moetrace.instrumented.matmul import Options
from moetrace.instrumented.stack.shape import StackShape
from moetrace.lab import own_kernels
from moetrace.rules.cuda.node import Setup
from moetrace.rules.devices import Device
from moetrace.rules.environment import read_switches


def commands(capture):
    """The variables, and the parsed arguments of `run` and `bench`."""
    recording, timing = (shlex.split(line) for line in repr(lab.reproduction(capture)).splitlines()[1:4:2])
    variables = dict(word.split("=", 1) for word in recording[: recording.index("moetrace")] if word != "env")
    assert timing[: timing.index("moetrace")] == recording[: recording.index("moetrace")]
    running = recording[recording.index("--") + 2 :]
    return (
        variables,
        _parser("run").parse_args(running),
        _parser("bench").parse_args(timing[timing.index("bench") :]),
    )


def test_commands_hold_the_captures_work(loaded):
    variables, run, timing = commands(loaded("mixed-types-flag-true"))
    assert variables == {"DFLASH_MMID_GROUPED": "true"}
    assert (run.types, run.widths) == (("q4_K/q6_K", "iq4_nl/mxfp4", "q8_0"), (1, 4, 8))
    assert (run.n_experts, run.top_k, run.n_embd, run.n_ff) == (128, 8, 2048, 768)
    assert timing.shapes == "2048x768x128x8,768x2048x128x8-down"
    assert set(timing.types.split(",")) == {"q4_K", "q6_K", "iq4_nl", "mxfp4", "q8_0"}
    assert "lack" not in repr(lab.reproduction(loaded("mixed-types-flag-true")))


def test_a_type_without_a_kernel_gets_a_stand_in(loaded, monkeypatch):
    monkeypatch.setattr(own_kernels, "TYPES", set(own_kernels.TYPES) - {"mxfp4"})
    assert "lack mxfp4, so iq4_nl stands in" in repr(lab.reproduction(loaded("mixed-types-flag-true")))


def test_a_type_that_fits_only_down_is_timed_at_that_shape():
    sizes = {"n_embd": 2048, "n_ff": 1408, "n_experts": 64, "top_k": 6}
    work = Workload([("q4_K", "q8_0")], [1], sizes, {}, {}, True, ["q4_K", "q8_0"])
    timed = [bench._cells(_parser("bench").parse_args(words)) for words in own_kernels._benches(work)]
    assert {(cell.node.k, cell.node.type) for cells in timed for cell in cells} == {
        (2048, "q4_K"),
        (2048, "q8_0"),
        (1408, "q8_0"),
    }


def test_a_switch_that_only_the_decisions_show_is_reproduced(loaded):
    assert commands(loaded("mixed-types-flag-true", "stderr"))[0] == {"DFLASH_MMID_GROUPED": "0"}


@pytest.mark.parametrize("name", ["f16-layer", "upstream-q4km", "grouped-on", "early-router", "mixed-types-flag-true"])
def test_our_kernels_accept_the_commands(loaded, name):
    variables, run, timing = commands(loaded(name))
    StackShape(**{size: getattr(run, size) for size in ("layers", "n_experts", "top_k", "n_embd", "n_ff", "types")})
    named = arms.named_arms(Options(), tuple(timing.arms.split(",")))
    trials = measure.plan_trials(bench._cells(timing), named, Setup(Device(900), read_switches(variables)))
    assert {"grouped", "moe", "tokenwise"} <= {arm[1].variant for trial in trials for arm in trial.arms.values()}


def bench_file(arms_ns):
    """Made-up times, in the format of `moetrace bench`."""
    rows = [
        {"name": f"up {kind} width {width}", "arm": arm, "shape": "up", "type": kind, "width": width, "path": "mmvq"}
        | {"k": 512, "rows": 256, "n_experts": 32}
        | {"variant": "moe" if arm == "moe" else "grouped", "samples_ns": [ns * width + noise for noise in range(11)]}
        for kind in ("q4_K", "q8_0")
        for width in (2, 4)
        for arm, ns in arms_ns.items()
    ]
    return "".join(json.dumps(row) + "\n" for row in ({"moetrace_bench": 1, "gpu": "made-up GPU"}, *rows)).encode()


def test_without_a_gpu_the_results_of_the_captures_types_are_shown(loaded, monkeypatch, tmp_path):
    monkeypatch.setattr(own_kernels.gpu, "unavailable", lambda: "no GPU")
    monkeypatch.setattr(own_kernels, "RESULTS", tmp_path)
    assert "moetrace bench" in lab.kernel_results(loaded("grouped-on")).origin
    assert "moetrace bench" in repr(lab.ablation("mmq"))
    (tmp_path / "variants.jsonl.xz").write_bytes(lzma.compress(bench_file({"base": 1000, "moe": 2000})))
    (tmp_path / "ablation-mmq.jsonl.xz").write_bytes(lzma.compress(bench_file({"base": 4000, "cp-async": 1000})))
    results = lab.kernel_results(loaded("grouped-on"))
    assert "shipped results" in results.origin
    assert "can rank the other way round" in results.origin
    assert results.times["type", "file"].unique().rows() == [("q4_K", "variants.jsonl.xz")]
    assert results.kernels["speedup"].to_list() == pytest.approx([0.5] * 2, rel=0.01)
    assert lab.ablation("mmq").rows["speedup"].to_list() == pytest.approx([4] * 4, rel=0.01)
    assert "made-up GPU" in charts.kernel_times(results.times).to_dict()["title"]["subtitle"][0]


def test_the_shipped_results_fill_the_notebook(loaded):
    results = lab.kernel_results(loaded("mixed-types-flag-true"), measure=False)
    assert "q4_K" in results.times["type"]
    assert "moe" in results.kernels["arm"]
    assert "stream-k" in lab.ablation("mmq").rows["arm"]
    assert "skip-empty-shards" in lab.ablation("mmq-split").rows["arm"]
    assert "all-warps" in lab.ablation("mmf").rows["arm"]


def test_with_a_gpu_the_benchmark_runs_once_and_a_failed_one_leaves_no_result(loaded, monkeypatch, tmp_path):
    """The GPU's process is replaced by one that writes a bench file."""
    statuses = [2, 0]

    def run(command, env, **_):
        assert (env["DFLASH_MMID_GROUPED"], env.get("GGML_CUDA_DISABLE_FUSION")) == ("true", None)
        _parser("bench").parse_args(command[3:]).out.write_bytes(bench_file({"base": 1000, "moe": 2000}))
        return subprocess.CompletedProcess(command, statuses.pop(0), "", "moetrace: too little memory")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(own_kernels.gpu, "unavailable", lambda: None)
    monkeypatch.setattr(own_kernels.subprocess, "run", run)
    monkeypatch.setenv("GGML_CUDA_DISABLE_FUSION", "1")
    capture = loaded("mixed-types-flag-true")
    assert "Measured on this GPU" not in lab.kernel_results(capture, measure=False).origin
    with pytest.raises(moetrace.MoetraceError, match="too little memory"):
        lab.kernel_results(capture)
    for _ in range(2):
        results = lab.kernel_results(capture)
        assert results.times["file"].unique().to_list() == [path.name for path in tmp_path.iterdir()]
    assert statuses == []
