import json
from statistics import median

import numpy as np
import pytest
from matmul.cases import H100, needs_gpu

from moetrace.instrumented import gpu
from moetrace.instrumented.bench.arms import named_arms
from moetrace.instrumented.bench.cells import make_cell
from moetrace.instrumented.bench.measure import plan_ablation, plan_trials
from moetrace.instrumented.bench.routing import random_ids
from moetrace.instrumented.matmul import Options
from moetrace.rules.cuda.node import Setup
from moetrace.rules.errors import MoetraceError

SETUP = Setup(H100.device)


@pytest.mark.parametrize(
    ("routing", "n_experts", "distinct"), [("uniform", 256, 57.4), ("skewed", 256, 39.4), ("skewed", 128, 39.4)]
)
def test_distinct_experts_in_64_pairs(routing, n_experts, distinct):
    random = np.random.default_rng(1)
    batches = [random_ids(routing, 8, 8, n_experts, random) for _ in range(300)]
    assert np.mean([len(np.unique(ids)) for ids in batches]) == pytest.approx(distinct, abs=1)
    assert all(len(set(token)) == 8 for ids in batches for token in ids)


def test_an_arm_is_left_out_where_it_cannot_run():
    cells = [make_cell("256x64x8x2-down", name, width) for name, width in (("q4_K", 4), ("q4_K", 9), ("f16", 4))]
    trials = plan_trials(cells, named_arms(Options(), ("generic", "no-cp-async", "torch")), SETUP)
    assert [list(trial.arms) for trial in trials] == [
        ["base", "generic", "no-cp-async"],
        ["base", "no-cp-async"],
        ["base", "no-cp-async", "torch"],
    ]
    with pytest.raises(MoetraceError, match="the arm single fits none of the cells"):
        plan_trials(cells, named_arms(Options(), ("single",)), SETUP)


def test_an_ablation_turns_on_one_switch_at_a_time():
    mmq, mmf, control = plan_ablation(
        [make_cell("qwen3-30b-up", name, 64) for name in ("q4_K", "f16")], Options(), SETUP
    )
    changes = {
        name: [switch for switch, value in vars(options).items() if value != getattr(trial.arms["base"][0], switch)]
        for trial in (mmf, mmq)
        for name, (options, _) in trial.arms.items()
    }
    assert changes.pop("base") == []
    assert changes.pop("all") == ["stream_k", "cp_async", "skip_empty_tiles", "skip_empty_shards"]
    assert len(changes) == 10
    assert all(len(switches) == 1 for switches in changes.values())
    assert control.control
    assert set(control.arms) == {*mmq.arms, *mmf.arms}
    assert {plan.path for _, plan in control.arms.values()} == {"mmvf"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--shapes", "huge"], "unknown shape 'huge'"),
        (["--shapes", "100x64x8x2"], "q4_K needs k to be a multiple of 256"),
        (["--shapes", "256x64x2x8"], "cannot use 8 of 2 experts"),
        (["--types", "q2_K"], "no kernel for type"),
        (["--widths", "1-4"], "--widths takes numbers"),
        (["--widths", "0"], "width must be"),
        (["--arms", "faster"], "unknown arm 'faster'"),
        (["--repeats", "0"], "at least 1"),
        (["--out", __file__], "exists"),
    ],
)
def test_bad_arguments_are_named(cli, arguments, message):
    outcome = cli("bench", *arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


@pytest.mark.skipif(gpu.unavailable() is None, reason="there is a GPU")
def test_without_a_gpu_one_line_says_so(cli, tmp_path):
    outcome = cli("bench", "--out", tmp_path / "bench.jsonl")
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert "NVIDIA GPU" in outcome.err
    assert not list(tmp_path.iterdir())


@needs_gpu
def test_the_file_holds_what_was_measured(cli, tmp_path):
    cells = ("--shapes", "2048x768x16x4", "--types", "q4_K", "--widths", "1,64", "--repeats", 5)
    outcome = cli("bench", *cells, "--arms", "sync_fallback", "--out", tmp_path / "bench.jsonl")
    assert (outcome.status, outcome.out.count("\n")) == (0, 5)
    header, *rows = map(json.loads, (tmp_path / "bench.jsonl").read_text().splitlines())
    assert (header["moetrace_bench"], header["gpu"]) == (1, gpu.current_gpu().name)
    assert [row["path"] for row in rows] == ["mmvq", "sync_fallback", "mmq", "sync_fallback"]
    assert len(rows[0]["samples_ns"]) == 5
    assert rows[0]["gb_s"] == pytest.approx(4 * 768 * 1152 / median(rows[0]["samples_ns"]), rel=1e-3)
    assert 16 <= rows[2]["registers"] <= 255
    assert 0 < rows[2]["occupancy"] <= 1
