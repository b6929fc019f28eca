import gzip
import json
from collections import Counter
from itertools import groupby, pairwise

import pytest
from lab.hostile import KERNEL, NODE, shown

import moetrace
from moetrace.lab.workspace import EXAMPLES


def exported(capture, tmp_path):
    moetrace.export_perfetto(capture, tmp_path / "timeline.json")
    return json.loads((tmp_path / "timeline.json").read_bytes())["traceEvents"]


def nanoseconds(event):
    return round(event["ts"] * 1000), round(event["dur"] * 1000)


def test_kernels_are_labelled_by_node_path_and_reason(loaded, tmp_path):
    capture = loaded("mixed-types")
    kernels = [event for event in exported(capture, tmp_path) if event.get("cat") == "kernel"]
    assert sorted(map(nanoseconds, kernels)) == sorted(capture.kernels["start_ns", "duration_ns"].rows())
    names = Counter(event["name"] for event in kernels)
    assert names["ffn_moe_down-1 | mmvq moe | unsupported_type | mul_mat_vec_q_moe"] == 21
    assert names["ffn_moe_down-0 | mmvq grouped | mul_mat_vec_q_moe_grouped"] == 21
    blocked = next(event["args"] for event in kernels if "unsupported_type" in event["name"])
    assert blocked.items() >= {"layer": 1, "type": "iq4_nl", "width": 16, "file": "stderr.log.xz"}.items()
    assert None not in blocked.values()


@pytest.mark.parametrize("name", ["mixed-types", "grouped-off-nvtx", "graph-level-trace", "early-router"])
def test_no_two_slices_of_a_track_overlap(loaded, tmp_path, name):
    """Perfetto drops a slice that ends after the one it starts in."""
    capture = loaded(name)
    events = exported(capture, tmp_path)
    slices = sorted((event["tid"], *nanoseconds(event)) for event in events if event["ph"] == "X")
    for _, track in groupby(slices, lambda piece: piece[0]):
        assert all(start + length <= following for (_, start, length), (_, following, _) in pairwise(track))
    assert {event["tid"] for event in events if event["name"] == "thread_name"} == {tid for tid, _, _ in slices}
    kinds = Counter(event.get("cat") for event in events)
    sizes = [frame.height for frame in (capture.kernels, capture.ranges, capture.hidden_graphs, capture.api_calls)]
    assert [kinds[kind] for kind in ("kernel", "range", "graph", "call")] == sizes


def test_hostile_names_stay_text(hostile, tmp_path):
    names = {event["name"] for event in exported(moetrace.load(hostile), tmp_path)}
    assert {shown(KERNEL), f"{shown(NODE)} | mmvq moe | flag_off"} <= names


def test_command_compresses_and_overwrites_nothing(cli, bare_trace, tmp_path):
    folder, path = EXAMPLES / "mixed-types", tmp_path / "timeline.json.gz"
    assert cli("export", bare_trace("mixed-types"), "--perfetto", path).status == 0
    written = path.read_bytes()
    assert any(
        "down mxfp4 | mmvq moe" in event["name"] for event in json.loads(gzip.decompress(written))["traceEvents"]
    )
    assert "exists" in cli("export", folder, "--perfetto", path).err
    assert path.read_bytes() == written
    untimed = cli("export", folder / "stderr.log.xz", "--perfetto", tmp_path / "none.json")
    assert (untimed.status, "needs a trace" in untimed.err, list(tmp_path.iterdir())) == (2, True, [path])
    assert cli("export", folder).status == 2


def test_passes_and_the_cpus_splits_have_their_own_lanes(capture_folder, tmp_path):
    capture = moetrace.load(capture_folder("partial-ngl"))
    events = exported(capture, tmp_path)
    passes, splits = ([event for event in events if event.get("cat") == kind] for kind in ("pass", "split"))
    assert [event["args"]["cpu_ns"] for event in passes] == capture.passes["cpu_ns"].to_list()
    assert passes[2]["name"] == "pass 2, prompt, width 512"
    assert sum(event["dur"] for event in splits) * 1000 == pytest.approx(capture.passes["cpu_ns"].sum(), rel=0.05)
