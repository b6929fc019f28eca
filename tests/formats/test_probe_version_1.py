"""The probe's lines in format 1, which every later version must open. Never make them again.

They are of b9222 with --n-cpu-moe 2 on a Vulkan device in software, which accounts for the times.
"""

import lzma
from pathlib import Path

import pytest

import moetrace

FILE = Path(__file__).with_name("probe-v1.log.xz")
TEXT = lzma.decompress(FILE.read_bytes()).decode()


@pytest.fixture
def load_text(tmp_path):
    def load(text):
        (tmp_path / "probe.log").write_text(text)
        return moetrace.load(tmp_path / "probe.log")

    return load


def test_every_kind_of_line_is_read():
    capture = moetrace.load(FILE)
    assert capture.probe_passes.select("width", "outputs", "warmup", "drain_ns").rows() == [
        (2, 1, True, 6341863),
        (55, 1, False, 4738900367),
        (1, 1, False, 120581709),
        (1, 1, False, 115964901),
    ]
    splits = capture.probe_splits.filter(**{"pass": 1}).drop("pid", "pass")
    assert splits.row(0) == (0, "CPU", True, 1409443246190 + 820, 56394, 0, 0, 0, 0)
    assert splits.row(2) == (
        2,
        "Vulkan0",
        False,
        1409443246190 + 39281118652,
        112065126,
        38364023362,
        567031,
        385024,
        0,
    )
    gates = capture.probe_matmuls.filter(graph=2, rows=128).unique("layer", maintain_order=True)
    assert gates.select("buffer", "in_host", "block_in_host", "backend").rows() == [
        *[("CPU_Mapped", True, False, "CPU")] * 2,
        *[("Vulkan0", False, False, "Vulkan0")] * 2,
    ]
    sizes = capture.probe_graphs.select("n_layers", "n_embd", "n_experts", "top_k", "host_bytes", "gpu_bytes")
    assert sizes.row(-1) == (4, 256, 16, 4, 3435088, 4208208)
    device = capture.probe_devices.select("backend", "description", "total_bytes").row(0)
    assert device == ("Vulkan0", "llvmpipe (LLVM 15.0.6 256 bits)", 2**31)


def test_a_line_that_was_cut_is_reported_and_gives_no_row(load_text):
    capture = load_text(TEXT[: TEXT.rindex(",Vulkan0") + 12])
    assert capture.probe_passes.height == 3
    assert capture.unread_lines["line"].to_list() == [TEXT.count("\n") - 1]


def test_new_fields_and_events_are_passed_over_and_a_new_version_is_not_read(load_text):
    added = TEXT.replace(" pid=", " novel=3 pid=") + "[moetrace-probe] v=1 event=novel pid=1;\n"
    assert load_text(added).probe_splits.equals(moetrace.load(FILE).probe_splits)
    newer = load_text(TEXT.replace(" v=1 ", " v=2 "))
    assert newer.probe_passes.is_empty()
    assert set(newer.unread_lines["cause"]) == {"from a newer moetrace"}


@pytest.mark.parametrize("kept", [slice(3), slice(3, 14)])
def test_half_a_graph_says_nothing_of_placement(load_text, kept):
    capture = load_text("".join(TEXT.splitlines(keepends=True)[kept]))
    assert capture.probe_matmuls.is_empty()
    assert moetrace.explain(capture).to_dict()["run"]["host_expert_layers"] is None


@pytest.mark.parametrize(
    ("good", "bad"), [(" bytes=5", " bytes=-5"), (" k=256", ""), ("model=4x256", "model=4x"), (":56394:", ":5e9:")]
)
def test_a_damaged_value_costs_its_line_only(load_text, good, bad):
    capture = load_text(TEXT.replace(good, bad, 1))
    assert capture.unread_lines["line"].to_list() == [TEXT[: TEXT.index(good)].count("\n") + 1]
    assert moetrace.explain(capture).to_dict()["run"]["host_expert_layers"] == 2
