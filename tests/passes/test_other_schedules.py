"""Real traces, changed into what other flags, builds and profiler settings leave."""

import polars as pl
import pytest

from moetrace.analyses.costs.phase_findings import conclusions
from moetrace.analyses.passes import phases
from moetrace.parsers.schemas import SCHEMAS, conform

pytestmark = pytest.mark.slow

CAPTURES = ("quiet", "partial-ngl", "two-devices", "draft", "ik-cpu-experts")
SHAPE = ("width", "draft", "upload_bytes", "kernel_ns")
LOGITS = (pl.col("kind") == "device_to_host") & (pl.col("bytes") % 128_000 == 0)


def on_compute_stream(capture):
    return pl.col("stream").is_in(capture.kernels["stream"].unique().implode())


def copy_stream(capture):
    return capture.copies.filter(~on_compute_stream(capture))["stream"].mode()[0]


@pytest.mark.parametrize("name", CAPTURES)
def test_the_output_layer_on_the_cpu(name, traced, changed):
    """Then the last hidden state leaves as any split's result does."""
    capture = traced(name)
    copies = capture.copies.with_columns(stream=pl.when(LOGITS).then(copy_stream(capture)).otherwise("stream"))
    found = changed(capture, copies=copies).passes
    assert found[SHAPE].equals(capture.passes[SHAPE])
    assert found.filter(draft=False)["phase"].equals(capture.passes.filter(draft=False)["phase"])


def test_an_output_layer_on_the_cpu_is_timed(traced, changed):
    """Two milliseconds are put in after the last download of one pass."""
    capture = traced("ik-cpu-experts")
    copies = capture.copies.with_columns(stream=pl.when(LOGITS).then(copy_stream(capture)).otherwise("stream"))
    calls, last = capture.api_calls, copies.filter(LOGITS).row(5, named=True)
    resumes = calls.filter(pl.col("correlation_id") > last["correlation_id"])["start_ns"][1]
    later = pl.col("start_ns") + 2_000_000 * (pl.col("start_ns") >= resumes)
    frames = {"kernels": capture.kernels, "copies": copies, "api_calls": calls}
    found = changed(capture, **{name: frame.with_columns(later) for name, frame in frames.items()}).passes
    assert found["cpu_ns"][6] - capture.passes["cpu_ns"][6] == pytest.approx(2_000_000, rel=0.05)


@pytest.mark.parametrize("name", ["quiet", "ik-cpu-experts"])
def test_whole_tensors_uploaded_as_before_b6220(name, traced, changed):
    capture = traced(name)
    own = on_compute_stream(capture) & ~LOGITS & (pl.col("bytes") > 1000)
    copies = capture.copies.filter(~own | (pl.col("kind") != "device_to_host"))
    copies = copies.with_columns(stream=pl.when(own).then(copy_stream(capture)).otherwise("stream"))
    found, true = changed(capture, copies=copies).passes, capture.passes
    assert found["width", "upload_layers"].equals(true["width", "upload_layers"])
    assert found["upload_bytes"].to_list() == pytest.approx(true["upload_bytes"].to_list(), rel=1e-6)


@pytest.mark.parametrize("name", CAPTURES)
def test_graphs_traced_without_their_kernels(name, traced, changed):
    capture = traced(name)
    in_graph, end = pl.col("graph_node_id").is_not_null(), pl.col("start_ns") + pl.col("duration_ns")
    graphs = capture.kernels.filter(in_graph).group_by("pid", "device", "correlation_id")
    hidden = graphs.agg(pl.min("start_ns"), duration_ns=end.max() - pl.min("start_ns")).sort("start_ns")
    found = changed(
        capture, kernels=capture.kernels.filter(~in_graph), hidden_graphs=conform(hidden, SCHEMAS["hidden_graphs"])
    ).passes
    columns = ("width", "draft", "phase", "upload_bytes")
    assert found[columns].rows() == capture.passes[columns].rows()
    assert found["cpu_ns"].sum() == pytest.approx(capture.passes["cpu_ns"].sum(), rel=0.05)


@pytest.mark.parametrize("name", CAPTURES)
def test_a_trace_that_starts_inside_a_pass(name, traced, changed):
    capture = traced(name)
    cut = capture.passes.filter(draft=False, phase="generation").row(5, named=True)
    since = capture.kernels.filter(pl.col("start_ns").is_between(cut["start_ns"], cut["end_ns"]))["start_ns"][-60]
    late = {frame: getattr(capture, frame).filter(pl.col("start_ns") >= since) for frame in ("kernels", "copies")}
    started_late = changed(capture, **late)
    assert started_late.passes[SHAPE].equals(capture.passes.filter(pl.col("id") > cut["id"])[SHAPE])
    left_out = late["kernels"].filter(pl.col("start_ns") < cut["end_ns"])["duration_ns"].sum()
    assert conclusions(started_late).findings[-1].figures == {"kernel_ns": left_out, "passes": 0}


def test_two_processes_keep_their_passes_apart(traced, changed):
    one, other = traced("quiet"), traced("ik-cpu-experts")
    both = {
        name: pl.concat(getattr(capture, name).with_columns(pid=pid) for pid, capture in ((1, one), (2, other)))
        .with_columns(pl.col("pid").cast(pl.Int64))
        .sort("start_ns")
        for name in ("kernels", "copies", "api_calls")
    }
    # Within one trace a name has one id.
    both["kernels"] = both["kernels"].with_columns(name_id=pl.col("name").rank("dense").cast(pl.Int64))
    passes = changed(one, **both).passes
    for pid, capture in ((1, one), (2, other)):
        assert passes.filter(pid=pid)[(*SHAPE, "cpu_ns", "phase")].equals(capture.passes[(*SHAPE, "cpu_ns", "phase")])


def test_without_api_calls_the_copies_time_the_cpu(traced, changed):
    capture = traced("quiet")
    found = changed(capture, api_calls=capture.api_calls.clear()).passes
    assert found["cpu_ns"].sum() == pytest.approx(capture.passes["cpu_ns"].sum(), rel=0.1)


def test_a_split_that_downloads_nothing(traced, changed):
    capture = traced("quiet")
    since = capture.passes.filter(phase="prompt")["end_ns"].max()
    results = (pl.col("kind") == "device_to_host") & pl.col("bytes").is_in([8192, 32]) & (pl.col("start_ns") > since)
    copies = capture.copies.filter(~results | ((results.cum_sum() - 1) // 2 % 2 == 0))
    found, true = (one.passes.filter(width=1) for one in (changed(capture, copies=copies), capture))
    assert found["cpu_splits"].equals(true["cpu_splits"])
    assert found["cpu_ns"].sum() == pytest.approx(true["cpu_ns"].sum(), rel=0.05)


def test_another_programs_trace_has_no_passes(traced, changed):
    capture = traced("quiet")
    foreign = changed(
        capture, kernels=capture.kernels.with_columns(short_name=pl.lit("x")), steps=capture.steps.clear()
    )
    assert foreign.passes.is_empty()


def test_memory_of_unknown_kind_is_not_called_pinned(traced, changed):
    capture = traced("quiet")
    copies = capture.copies.with_columns(source_memory=pl.lit(None, pl.String))
    assert changed(capture, copies=copies).passes["pageable_bytes"].count() == 0


def test_pauses_between_uploads_count_as_uploading(traced, changed):
    """Many small copies from pageable memory leave the link idle between them."""
    capture = traced("quiet")
    followed = on_compute_stream(capture) & (pl.col("correlation_id").shift(-1) - pl.col("correlation_id") == 1)
    copies = capture.copies.with_columns(pl.when(followed).then(pl.col("duration_ns") // 2).otherwise("duration_ns"))
    staged = changed(capture, copies=copies)
    assert staged.passes["upload_ns"].sum() < 0.95 * capture.passes["upload_ns"].sum()
    assert phases(staged)["prompt"].shares == pytest.approx(phases(capture)["prompt"].shares)
