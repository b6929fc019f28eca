import json
import os
import signal
import subprocess
import sys

import pytest
from runtime.stacks import needs_gpu

from moetrace.instrumented.stack.presets import PRESETS
from moetrace.parsers.nsys.program import find_nsys

pytestmark = needs_gpu


def digests(cli, *options):
    outcome = cli("run", "--preset", "tiny", "--steps", 4, "--json", *options)
    assert outcome.status == 0, outcome.err
    return [json.loads(line)["digest"] for line in outcome.out.splitlines()]


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_runs(cli, preset):
    outcome = cli("run", "--preset", preset, "--layers", 1, "--widths", "1,4", "--steps", 3, "--prompt", 24)
    assert outcome.status == 0
    assert outcome.out.count("(1 eager, 1 capture, 1 replay)") == 2


def test_a_saved_routing_replays_to_the_same_output(cli, tmp_path):
    pytest.importorskip("polars")
    file = tmp_path / "routing.csv"
    assert digests(cli, "--widths", "1,3", "--save-routing", file) == digests(cli, "--widths", "1,3", "--routing", file)


def test_overlapped_launches_change_no_byte_beside_the_early_router(cli):
    tuned = ("--policy", "tuned", "--layers", 4, "--widths", "1,2,8")
    assert digests(cli, *tuned, "--no-overlap") == digests(cli, *tuned, "--overlap", "--slots", 32, "--early-router")


def test_a_model_too_large_for_the_gpu_is_refused(cli):
    outcome = cli("run", "--types", "f16", "--n-experts", 1024, "--n-embd", 8192, "--n-ff", 65536, "--layers", 1)
    assert outcome.status == 2
    assert "out of memory with 3072.0 GiB of experts" in outcome.err


@pytest.mark.skipif(find_nsys() is None, reason="nsys is not installed")
def test_ctrl_c_keeps_the_kernels_recorded_so_far(tmp_path):
    moetrace = [sys.executable, "-m", "moetrace"]
    command = [*moetrace, "record", "--out", tmp_path, "--", *moetrace, "run", "--preset", "tiny", "--rounds", "99999"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True) as record:
        assert record.stdout.readline().startswith(b"request 0")
        os.killpg(record.pid, signal.SIGINT)
        record.communicate(timeout=120)
    assert record.returncode == 130
    assert b"moetrace_mmvq_single_q4_K" in (tmp_path / "trace.sqlite").read_bytes()
