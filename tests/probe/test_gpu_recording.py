"""A recording with --routing and nsys from an H200: llama-server b9222, --n-cpu-moe 8 of 12 layers, two requests.

That machine had no polars, so its routing is as the probe wrote it.
"""

import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

import moetrace
from moetrace.recording.routing import convert_routing


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    folder = tmp_path_factory.mktemp("probed")
    with tarfile.open(Path(__file__).with_name("host-experts.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    assert convert_routing(folder / "routing.txt") is None
    return folder


@pytest.fixture(scope="module")
def traced(recording, tmp_path_factory):
    """The passes that the kernels and copies show, without the probe's ranges."""
    bare = shutil.copy(recording / "trace.sqlite", tmp_path_factory.mktemp("bare"))
    with closing(sqlite3.connect(bare, isolation_level=None)) as database:
        database.execute("DROP TABLE NVTX_EVENTS")
    return moetrace.load(bare).passes


def test_the_probes_passes_are_the_traces(recording, traced):
    probed = moetrace.load(recording / "probe.log").passes
    assert probed["width"].to_list() == [2, 2, 512, 512, 76, *[1] * 23, 20, *[1] * 15]
    counted = ("width", "phase", "upload_bytes", "cpu_expert_layers")
    assert probed.select(counted).equals(traced.select(counted))
    assert probed["cpu_ns"].sum() == pytest.approx(traced["cpu_ns"].sum(), rel=0.02)


def test_each_upload_lies_in_the_range_of_its_split(recording):
    capture = moetrace.load(recording)
    copies = capture.copies.filter(pl.col("range").str.starts_with("upload"), pl.col("bytes") > 500_000)
    splits = capture.probe_splits.filter(pl.col("upload_bytes") > 0)
    expected = splits.select(pl.format("upload pass={} split={}", "pass", "split"), "upload_bytes")
    assert expected.height == 3 * 8 * 3
    assert dict(copies.group_by("range").agg(pl.sum("bytes")).rows()) == dict(expected.rows())


def test_the_routing_names_the_experts_that_were_uploaded(recording, traced):
    """llama.cpp uploads the experts in use, and 512 bytes more for each run of them."""
    routes = pl.read_parquet(recording / "routing.parquet").filter(pl.col("layer") < 8)
    used = routes.unique(["step", "layer", "expert"]).group_by("step").agg(pl.sum("bytes"))
    uploads = traced.join(used, left_on="id", right_on="step").filter(pl.col("upload_bytes") > 0)
    padding = uploads["upload_bytes"] - uploads["bytes"]
    assert len(padding) == 3
    assert padding.is_between(0, 8 * 3 * 64 * 512).all()  # less than one expert


def test_explain_needs_neither_the_trace_nor_a_verbose_log(recording):
    answer = moetrace.explain(moetrace.load(recording / "probe.log", recording / "stderr.log")).to_dict()
    assert answer["run"]["host_expert_layers"] == 8
    leading = {found["phase"]: found for found in sorted(answer["bottlenecks"], key=lambda found: found["share"])}
    assert (leading["prompt"]["cause"], leading["generation"]["cause"]) == ("upload", "cpu")
