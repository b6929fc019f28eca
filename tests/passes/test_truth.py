"""The passes of real traces, against those that the instrumented scheduler marked."""

from functools import cache

import polars as pl
import pytest

import moetrace

CAPTURES = (
    *("cpu-experts", "cpu-experts-pinned", "cpu-experts-ub2048", "down-on-cpu", "draft", "fit", "no-op-offload"),
    *("partial-ngl", "quiet", "stock-gpu", "oss-gpu", "two-devices", "ik-gpu", "ik-cpu-experts", "ik-repacked"),
)


@pytest.fixture(scope="module")
def truth(capture_folder):
    return cache(lambda name: pl.read_csv(capture_folder(f"host-experts/{name}") / "passes.csv"))


@pytest.mark.parametrize("name", CAPTURES)
def test_a_trace_alone_gives_the_schedulers_passes(name, capture_folder, truth):
    capture = moetrace.load(capture_folder(f"host-experts/{name}") / "trace.sqlite.xz")
    found, true = capture.passes, truth(name)
    assert found.select(pl.when("draft").then(0).otherwise("width")).to_series().to_list() == true["width"].to_list()
    assert found.select("upload_bytes", "upload_ns", "kernel_ns").equals(true["upload_bytes", "upload_ns", "kernel_ns"])
    assert found["start_ns"].is_between(true["start_ns"] - 500_000, true["end_ns"]).all()
    decode = (found["phase"] == "generation") & (true["cpu_expert_layers"] > 0)
    assert found["cpu_ns"].filter(decode).sum() == pytest.approx(true["cpu_ns"].filter(decode).sum(), rel=0.07)
    assert found["cpu_expert_layers"].filter(decode).equals(true["cpu_expert_layers"].filter(decode))
    steps = capture.steps.join(found, left_on="pass_id", right_on="id", how="left")
    assert steps["start_ns"].is_between(steps["start_ns_right"], steps["end_ns_right"]).all(ignore_nulls=False)
