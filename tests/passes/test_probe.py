"""Passes from the probe's lines: alone, and joined with a trace by their ids."""

import polars as pl
import pytest

import moetrace
from moetrace.analyses.frames import SCHEMAS
from moetrace.analyses.passes import phases
from moetrace.parsers.schemas import conform

MS, MIB = 1_000_000, 2**20


def line(event, **fields):
    return f"[moetrace-probe] v=1 event={event} pid=7 {' '.join(f'{k}={v}' for k, v in fields.items())};\n"


def graph(number, width, backend):
    shape = {"type": "q8_0", "k": 256, "rows": 128, "n_experts": 16, "top_k": 4, "width": width, "bytes": 64 * MIB}
    place = {"buffer": "CPU_Mapped", "in_host": 1, "block_in_host": 0, "backend": backend}
    return line("graph", graph=number, model="2x256x16", top_k=4, host_bytes=1, gpu_bytes=1) + "".join(
        line("matmul", graph=number, tensor=f"blk.{layer}.ffn_up_exps.weight", layer=layer, **shape, **place)
        for layer in (0, 1)
    )


def one_pass(number, graph, width, start_ms, length_ms, splits):
    times = {"start_ns": start_ms * MS, "end_ns": (start_ms + length_ms) * MS}
    listed = {"splits": splits} if splits else {}
    shape = {"model": "2x256x16", "graph": graph, "width": width, "outputs": 1}
    return line("pass", **{"pass": number}, context=0, **shape, **times, **listed)


DEVICES = line("device", backend="CPU", on_cpu=1), line("device", backend="CUDA0", on_cpu=0)


def prompt(number, start_ms, launch_ms):
    splits = f"CPU:0:{MS}:0,CUDA0:{81 * MS}:{launch_ms * MS}:0:{128 * MIB}:0:{80 * MS}"
    return one_pass(number, 0, 512, start_ms, 90 + launch_ms, splits)


def token(number):
    splits = f"CUDA0:0:{MS}:0,CPU:{2 * MS}:{6 * MS}:{MS}"
    return one_pass(number, 1, 1, 1000 + 11 * number, 9, splits) + line("drain", **{"pass": number}, drain_ns=MS)


@pytest.fixture
def probed(tmp_path):
    def load(*lines):
        (tmp_path / "probe.log").write_text("".join(lines))
        return moetrace.load(tmp_path / "probe.log")

    return load


def test_the_lines_alone_give_passes_and_bottlenecks(probed):
    graphs = graph(0, 512, "CUDA0"), graph(1, 1, "CPU")
    capture = probed(*DEVICES, *graphs, prompt(0, 0, 210), prompt(1, 400, 10), *map(token, range(2, 8)))
    columns = ("width", "phase", "first_use", "upload_layers", "cpu_expert_layers", "pageable_bytes", "kernel_ns")
    assert capture.passes[columns].rows()[:3] == [
        (512, "prompt", True, 2, 0, 128 * MIB, None),
        (512, "prompt", False, 2, 0, 128 * MIB, None),
        (1, "generation", False, 0, 2, 0, None),
    ]
    assert phases(capture)["generation"].shares == pytest.approx({"cpu": 0.6, "upload": 0, "gpu": 0.3, "launch": 0.1})
    explanation = moetrace.explain(capture)
    assert [(one.cause, one.share) for one in explanation.bottlenecks] == [("upload", 0.4), ("cpu", 0.6)]
    assert "40% of their time (80% once warmed up)" in explanation.bottlenecks[0].summary
    assert "reading about 32 MiB" in explanation.bottlenecks[1].summary
    said = next(finding for finding in explanation.findings if finding.code == "generation_time")
    assert said.notable
    assert "These times are the host's" in said.message


def test_hidden_splits_leave_the_shares_unknown_unless_there_is_no_gpu(probed):
    lines = (graph(1, 1, "CPU"), *(one_pass(number, 1, 1, 10 * number, 9, None) for number in range(4)))
    assert phases(probed(*DEVICES, *lines)) == {}
    assert phases(probed(DEVICES[0], *lines))["generation"].shares["cpu"] == 1


def test_under_nsys_the_ranges_decide(traced, truth, changed):
    """Without copies nothing else would tell the passes apart. The trace misses the probe's first five."""
    capture, true = traced("quiet"), truth("quiet").with_row_index("pass", 5)
    pid, tid = capture.api_calls.filter(pl.col("name").str.contains("Launch"))["pid", "tid"].row(0)
    ranges = true.with_columns(
        pid=pid,
        tid=tid,
        domain=pl.lit("moetrace-probe"),
        name=pl.format("pass pass={}", "pass"),
        duration_ns=pl.col("end_ns") - pl.col("start_ns"),
    )
    host_clock = pl.col("start_ns", "end_ns") + 10**12
    rows = true.with_columns(host_clock, pid=pid, context=0, outputs=1, main=True, warmup=False, drain_ns=0)
    splits = rows.with_columns(split=1, on_cpu=True, compute_ns="cpu_ns")
    made = {"ranges": ranges, "probe_passes": rows, "probe_splits": splits}
    made = {name: conform(frame, SCHEMAS[name]) for name, frame in made.items()}
    passes = changed(capture, copies=capture.copies.clear(), **made).passes
    assert (
        passes["probe_pass", "width", "cpu_ns", "kernel_ns"].rows()
        == true["pass", "width", "cpu_ns", "kernel_ns"].rows()
    )
    assert passes["end_ns"].max() < 10**12
