"""What real traces are said to wait for."""

import pytest

import moetrace


@pytest.fixture(scope="module")
def quiet(capture_folder):
    return moetrace.explain(capture_folder("quiet") / "trace.sqlite.xz")


def by_code(explanation):
    return {finding.code: finding for finding in reversed(explanation.findings)}


def test_a_trace_alone_names_both_bottlenecks(quiet):
    assert [(one.phase, one.cause, round(one.share, 2)) for one in quiet.bottlenecks] == [
        ("prompt", "upload", 0.88),
        ("generation", "cpu", 0.76),
    ]
    assert [one.summary for one in quiet.bottlenecks] == [
        "wait for uploads, 88% of their time: each batch of 512 tokens sends 3.8 GiB of experts to the GPU again, "
        "from pageable memory at 5.1 GB/s",
        "waits for the CPU, 76% of its time: it runs the experts of 12 layers, reading at least 263 MiB for each token",
    ]


def test_the_rates_behind_them(quiet):
    """The model has 12 layers of 128 experts, 4,388 MB in all, of which a token uses 8 in each."""
    found = by_code(quiet)
    assert found["cpu_bandwidth"].figures["bytes_per_pass"] == pytest.approx(4388e6 / 16, rel=0.02)
    assert found["expert_uploads"].figures["upload_bytes_per_token"] == pytest.approx(12.0e9 / 1120, rel=0.01)
    assert found["first_use"].figures["first_use_ns"] == pytest.approx(122e6, rel=0.1)  # first ubatch less second
    assert "unattributed" not in found


def test_findings_on_kernels_step_back(quiet):
    found = by_code(quiet)
    assert "idle_time" not in found
    assert not found["moe_time"].notable
    assert "on the CPU are not in this" in found["moe_time"].message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "causes", "said"),
    [
        ("host-experts-pinned", ["upload", "cpu"], "from pinned memory at 42.5 GB/s"),
        ("partial-ngl", ["upload", "cpu"], "7 whole layers"),
        ("draft", ["upload", "cpu"], "5 tokens at a time"),
        ("two-devices", ["gpu", "gpu"], "for the GPU"),
        ("host-experts/no-op-offload", ["cpu", "cpu"], "512 tokens at a time"),
    ],
)
def test_other_placements(capture_folder, name, causes, said):
    bottlenecks = moetrace.explain(capture_folder(name)).bottlenecks
    assert [one.cause for one in bottlenecks] == causes
    assert any(said in one.summary for one in bottlenecks)
