"""An export of the graph-churn capture in format 1, which every later version must open. Never make it again."""

import tarfile
from pathlib import Path

import moetrace
from moetrace.loading.capture import FRAME_NAMES


def test_it_opens_with_the_verdicts_of_its_capture(capture_folder, tmp_path):
    with tarfile.open(Path(__file__).with_name("export-v1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    stored, fresh = moetrace.load(tmp_path / "export"), moetrace.load(capture_folder("graph-churn"))
    assert [verdict.state for verdict in moetrace.explain(stored)][:2] == ["engaged", "dormant"]
    assert moetrace.explain(stored).verdicts == moetrace.explain(fresh).verdicts
    assert (stored.executions.height, stored.executions["gpu_ns"].sum()) == (256, fresh.executions["gpu_ns"].sum())
    assert [getattr(stored, name).schema for name in FRAME_NAMES] == [getattr(fresh, n).schema for n in FRAME_NAMES]


def test_one_with_load_lines_the_probe_routing_and_a_link_opens_whole(tmp_path):
    """Of a probed run of a tiny model on the CPU. Its link file is made up. Never make it again either."""
    with tarfile.open(Path(__file__).with_name("export-v1-placement.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    stored = moetrace.load(tmp_path / "export")
    rows = {"load_lines": 114, "probe_matmuls": 36, "passes": 6, "routing": 184, "links": 1, "copy_summary": 3}
    assert {name: getattr(stored, name).height for name in rows} == rows
    run = moetrace.explain(stored).run
    assert (run.n_layers, run.n_experts, run.top_k, run.gpus, run.host_expert_layers) == (4, 16, 4, 0, 4)
