import polars as pl
import pytest

import moetrace
from moetrace.rules.cuda.ceilings import mmvq_ceiling
from moetrace.rules.cuda.graphs import node_eligibility, process_blockers
from moetrace.rules.cuda.ladder import decide, fuses_gate_up
from moetrace.rules.cuda.node import Node, Setup
from moetrace.rules.devices import Device
from moetrace.rules.environment import read_switches
from moetrace.rules.producers import LUCEBOX, LUCEBOX_RENAMED, UPSTREAM, UPSTREAM_OLD_VETO

H100 = Device(900)
WITH_TELEMETRY = (
    *("grouped-on", "grouped-off", "grouped-off-nvtx", "tokenwise", "generic", "mixed-types", "mixed-types-flag-true"),
    *("f16-layer", "graphs-disabled", "graph-churn", "graph-level-trace", "stream-k-on", "stream-k-off"),
)


def setup(device=H100, producer=LUCEBOX, **environment):
    return Setup(device, read_switches(environment, producer), producer)


@pytest.mark.parametrize("name", WITH_TELEMETRY)
@pytest.mark.slow
def test_every_real_line_is_reproduced(capture_folder, name):
    capture = moetrace.load(capture_folder(name))
    recorded = setup(**dict(capture.settings.select("name", "value").rows()))
    lines = capture.events.select(pl.exclude("line", "name")).unique().rows(named=True)
    assert lines
    for line in lines:
        rows, k = (2048, 768) if line["ne11"] == 8 else (768, 2048)
        node = Node(line["type"], line["width"], 8, 128, line["ne11"] or 1, rows, k)
        decision, scan = decide(node, recorded), node_eligibility(node, recorded)
        predicted = {
            "dispatch": {"path": decision.path, "mmvq_max": decision.mmvq_max},
            "mmvq": {"variant": decision.variant, "reason": decision.reason},
            "graph": {
                "mmvq_max": scan.mmvq_max,
                "mmvq_ok": scan.mmvq_ok,
                "mmq_ok": scan.mmq_ok,
                "node_eligible": scan.eligible,
            },
        }[line["event"]]
        assert predicted == {key: line[key] for key in predicted}


@pytest.mark.parametrize(
    ("variable", "value", "switch", "read"),
    [
        *(("DFLASH_MMID_TELEMETRY", value, "telemetry", value != "0") for value in ("", "false", "00", "0", "1")),
        *(("DFLASH_MMID_GROUPED", value, "grouped", value == "1") for value in ("", "true", "01", "1")),
        ("DFLASH_MMID_GROUPED_TYPES", "0x7", "grouped_types", 0),
        ("DFLASH_MMID_GROUPED_TYPES", "5,2", "grouped_types", 5),
        ("DFLASH_MMID_GROUPED_TYPES", "", "grouped_types", None),
        ("DFLASH_CUDA_MMVQ_MOE_KERNEL", "off", "moe_kernel", True),
        ("LUCE_MMID_GROUPED", "0", "grouped", None),
        ("GGML_CUDA_DISABLE_GRAPHS", "0", "graphs", False),
        ("GGML_CUDA_DISABLE_FUSION", "0", "fusion", False),
    ],
)
def test_how_the_fork_reads_a_variable(variable, value, switch, read):
    assert getattr(read_switches({variable: value}), switch) == read


def test_other_producers_read_them_differently():
    assert read_switches({"LUCE_MMID_GROUPED": "0", "DFLASH_MMID_GROUPED": "1"}, LUCEBOX_RENAMED).grouped is False
    assert read_switches({"GGML_CUDA_DISABLE_FUSION": "0"}, UPSTREAM).fusion


@pytest.mark.parametrize(
    ("type_name", "where", "ceiling"),
    [
        ("q3_K", setup(Device(860)), 5),
        ("iq4_nl", setup(Device(860)), 16),
        ("iq4_nl", setup(Device(860), DFLASH_CUDA_MMVQ_MOE_KERNEL="0"), 8),
        ("q4_K", setup(Device(610)), 5),
        ("q4_K", setup(Device(gfx="gfx1151")), 4),
        ("q4_K", setup(Device(gfx="gfx1151"), LUCEBOX_RENAMED, LUCE_MMID_GROUPED="1"), 16),
        ("q4_K", setup(producer=UPSTREAM), 8),
        ("bf16", setup(), 0),
    ],
)
def test_ceilings(type_name, where, ceiling):
    assert mmvq_ceiling(type_name, where) == ceiling


def test_the_first_reason_hides_the_others():
    decision = decide(Node("iq4_nl", 16, 20), setup(DFLASH_MMID_GROUPED="0"))
    assert (decision.reason, decision.failed) == ("pairs_gt_256", ("pairs_gt_256", "flag_off", "unsupported_type"))


def test_a_missing_shape_leaves_the_float_path_open():
    paths = [decide(Node("f16", 200, 8, rows=rows, k=2048), setup()).path for rows in (768, 2048, None)]
    assert paths == ["mmf", "sync_fallback", None]


def test_graph_gates_by_producer():
    wide = Node("q4_K", 9, 8)
    assert [node_eligibility(wide, setup(producer=p)).eligible for p in (UPSTREAM_OLD_VETO, UPSTREAM)] == [False, True]
    assert [process_blockers(setup(Device(750), p)) for p in (LUCEBOX, UPSTREAM)] == [("architecture",), ()]


def test_a_later_fork_does_not_fuse_what_it_groups():
    assert [fuses_gate_up(Node("q4_K", 4, 8), setup(producer=p)) for p in (LUCEBOX, LUCEBOX_RENAMED)] == [True, False]
