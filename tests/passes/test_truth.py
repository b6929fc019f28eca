"""The passes of real traces, against those that the instrumented scheduler marked."""

import tarfile
from pathlib import Path

import polars as pl
import pytest

import moetrace

CAPTURES = (
    *("cpu-experts", "cpu-experts-pinned", "cpu-experts-ub2048", "down-on-cpu", "draft", "fit", "no-op-offload"),
    *("partial-ngl", "quiet", "stock-gpu", "oss-gpu", "two-devices", "ik-gpu", "ik-cpu-experts", "ik-repacked"),
)


@pytest.mark.slow
@pytest.mark.parametrize("name", CAPTURES)
def test_a_trace_alone_gives_the_schedulers_passes(name, traced, truth):
    capture = traced(name)
    found, true = capture.passes, truth(name)
    assert found.select(pl.when("draft").then(0).otherwise("width")).to_series().to_list() == true["width"].to_list()
    assert found.select("upload_bytes", "upload_ns", "kernel_ns").equals(true["upload_bytes", "upload_ns", "kernel_ns"])
    assert found["start_ns"].is_between(true["start_ns"] - 500_000, true["end_ns"]).all()
    decode = (found["phase"] == "generation") & (true["cpu_expert_layers"] > 0)
    assert found["cpu_ns"].filter(decode).sum() == pytest.approx(true["cpu_ns"].filter(decode).sum(), rel=0.07)
    assert found["cpu_expert_layers"].filter(decode).equals(true["cpu_expert_layers"].filter(decode))
    steps = capture.steps.join(found, left_on="pass_id", right_on="id", how="left")
    assert steps["start_ns"].is_between(steps["start_ns_right"], steps["end_ns_right"]).all(ignore_nulls=False)


def test_phases_follow_the_requests(traced):
    """Two warm-ups, then prompts of 1,100 and 20 tokens with 23 and 15 passes of generation."""
    passes = traced("draft").passes
    assert passes.filter(~pl.col("draft"), pl.col("phase").is_null())["width"].to_list() == [2, 2]
    for draft in (False, True):
        assert passes.filter(draft=draft, phase="prompt")["width"].to_list() == [512, 512, 76, 20]
    assert passes.filter(draft=False, phase="generation").height == 38
    assert passes.filter(draft=False, phase="prompt")["first_use"].to_list()[:3] == [True, False, False]


@pytest.mark.parametrize("name", ["grouped-on", "graph-level-trace", "late-start", "f16-layer", "early-router"])
def test_on_one_gpu_a_pass_is_a_step(name, capture_folder):
    capture = moetrace.load(capture_folder(name))
    steps = capture.steps.drop_nulls("start_ns")
    assert steps["pass_id", "width"].rows() == capture.passes["id", "width"].rows()
    assert capture.steps.filter(pl.col("start_ns").is_null())["pass_id"].count() == 0
    assert capture.passes["upload_bytes"].sum() == capture.passes["cpu_ns"].sum() == 0


def test_an_export_from_before_passes_gets_them(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "formats" / "export-v1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    capture = moetrace.load(tmp_path / "export")
    assert capture.passes["width"].to_list() == [4, 1] * 16
    assert capture.steps["pass_id"].to_list() == list(range(32))
