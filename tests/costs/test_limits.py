import lzma
from importlib.resources import files
from pathlib import Path

import polars as pl
import pytest
from markdown_it import MarkdownIt

from moetrace import InputError, explain, export, load
from moetrace.loading.capture import Capture
from moetrace.parsers.gguf_header import read_header
from moetrace.parsers.schemas import SCHEMAS, conform
from moetrace.rules.gpu_speeds import bandwidth_gb_s
from moetrace.rules.roofline import peaks, row_bytes

HEADERS = Path(__file__).parents[1] / "prediction" / "data"
Q4_EXPERT, Q6_EXPERT = 768 * 2048 // 256 * 144, 768 * 2048 // 256 * 210


@pytest.fixture
def header(tmp_path):
    def unpacked(model):
        (tmp_path / f"{model}.gguf").write_bytes(lzma.decompress((HEADERS / f"{model}.gguf.xz").read_bytes()))
        return tmp_path / f"{model}.gguf"

    return unpacked


@pytest.fixture(scope="module")
def today(capture_folder):
    return load(capture_folder("f5e6915/gpu"))


@pytest.mark.parametrize("name", ["grouped-on", "no-telemetry", "upstream-q4km", "ik-cpu-experts", "f16-layer"])
def test_every_producer_gets_the_sizes_of_an_expert(capture_folder, name):
    executions = load(capture_folder(name)).executions
    sizes = executions.select(pl.col("role").eq_missing("down"), "rows", "k").unique().sort("role").rows()
    assert sizes == [(False, 768, 2048), (True, 2048, 768)]
    assert executions.select((pl.col("bytes_estimated") == (pl.col("width") > 1)).all(ignore_nulls=False)).item()


def test_one_token_reads_exactly_its_experts(today):
    single = today.executions.filter(width=1, layer=0)
    assert set(single.select("node", "weight_bytes").rows()) == {
        ("ffn_moe_gate-0+ffn_moe_up-0", 2 * 8 * Q4_EXPERT),
        ("ffn_moe_down-0", 8 * Q6_EXPERT),
    }
    assert single["gb_s"].to_list() == pytest.approx((single["weight_bytes"] / single["gpu_ns"]).to_list())


def test_recorded_routing_gives_exact_bytes(capture_folder):
    capture = load(capture_folder("f5e6915/cache"))
    down = capture.executions.filter(width=76, layer=10, role="down").row(0, named=True)
    used = capture.routing.filter(step=4, layer=10)["expert"].n_unique()
    assert (down["weight_bytes"], down["bytes_estimated"]) == (used * Q6_EXPERT, False)


def test_without_the_model_there_are_no_sizes_and_no_limit(capture_folder):
    capture = load(capture_folder("quiet"))
    limits = capture.limits.filter(op="MUL_MAT_ID")
    assert capture.executions["weight_bytes"].count() == limits["share"].count() == 0
    assert limits["gpu_ns"].is_sorted(descending=True)


def test_the_models_header_gives_the_sizes(capture_folder, cli, header):
    folder = capture_folder("quiet")
    limits = load(folder, model=header("qwen")).limits
    assert set(limits.filter(op="MUL_MAT_ID", width=512).select("rows", "k").rows()) == {(768, 2048), (2048, 768)}
    assert "768x2048, 512 tokens`" in cli("explain", folder, "--markdown", "--model", header("qwen")).out
    with pytest.raises(InputError, match="not the model"):
        load(capture_folder("f5e6915/gpu"), model=header("oss"))


@pytest.mark.parametrize(
    ("name", "model"), [("f5e6915/gpu", "qwen"), ("ik-cpu-experts", "qwen"), ("host-experts/oss-gpu", "oss")]
)
def test_dense_matmuls_have_the_shapes_of_the_models_tensors(capture_folder, header, name, model):
    tensors = read_header(header(model)).tensors.values()
    dense = load(capture_folder(name)).limits.filter(op="MUL_MAT")
    assert dense.height >= 4
    assert set(dense.select(pl.col("type").str.to_lowercase(), "k", "rows").rows()) <= {
        (one.type, *one.dimensions) for one in tensors
    }
    assert 0 < dense["share"].max() < 1


def test_the_log_of_another_model_gives_no_sizes(capture_folder, today):
    lines = today.load_lines.with_columns(value=pl.when(name="n_embd").then(4096).otherwise("value"))
    lines = lines.filter(pl.col("kind") != "parameters")
    executions = today.executions.with_columns(rows=None, k=None)
    frames = {name: getattr(today, name) for name in SCHEMAS} | {"load_lines": lines, "executions": executions}
    assert Capture(frames).executions.filter(role="gate_up")["k"].count() == 0


def test_shapes_are_ranked_by_the_time_that_the_limit_would_save(today):
    limits = today.limits
    assert limits["saved_ns"].drop_nulls().is_sorted(descending=True)
    limits = limits.filter(op="MUL_MAT_ID")
    assert limits["gpu_ns"].sum() == today.executions["gpu_ns"].sum()
    single = limits.filter(width=1, matrices=2).row(0, named=True)
    at_limit_ns = 2 * 8 * Q4_EXPERT / 4814.304
    assert (single["bound"], single["share"]) == ("memory", pytest.approx(at_limit_ns / single["call_ns"]))
    assert single["saved_ns"] == pytest.approx(single["gpu_ns"] - single["calls"] * at_limit_ns, abs=1)
    assert limits["attainable_ns"].count() == 0  # ours were timed on an H100


def test_our_kernels_time_is_attainable_on_their_card(capture_folder):
    cells = load(files("moetrace") / "examples/results/cells.jsonl.xz").benchmarks
    ours = cells.filter(arm="tuned", test="qwen3-30b-up q4_K width 1")["time_ns"].item()
    capture = load(capture_folder("grouped-on"))
    assert capture.limits.filter(width=1, matrices=2)["attainable_ns"].item() == pytest.approx(2 * ours)
    messages = [found.message for found in explain(capture).findings if found.code == "kernel_limit"]
    assert any("moetrace's own kernels take 54.4 us" in message for message in messages)


def test_an_estimate_above_the_limit_has_no_share(capture_folder):
    limits = load(capture_folder("f16-layer")).limits
    assert limits.filter(pl.col("gb_s") > pl.col("limit_gb_s"))["share"].to_list()[:1] == [None]
    assert limits["share"].max() <= 1


def test_timings_by_operation_join_the_ranking():
    matmul = {"op": "MUL_MAT", "type": "f16", "rows": 4096, "k": 4096, "calls": 2}
    rows = [matmul | {"width": 1, "total_ns": 140_000}, matmul | {"width": 512, "total_ns": 900_000}]
    times = conform(pl.DataFrame([*rows, {"op": "ADD", "calls": 9, "total_ns": 50_000}]), SCHEMAS["op_times"])
    devices = conform(pl.DataFrame({"device": 0, "name": "AMD Radeon RX 7900 XTX (RADV NAVI31)"}), SCHEMAS["devices"])
    limits = Capture({"op_times": times, "devices": devices}).limits
    assert limits.select("op", "width", "share").rows() == [
        ("MUL_MAT", 1, pytest.approx(2 * 4096**2 / 70_000 / 960)),
        ("MUL_MAT", 512, None),  # arithmetic may bound it, and this card's is not known
        ("ADD", None, None),
    ]


@pytest.mark.parametrize(("name", "bits"), [("q4_K", 4.5), ("iq2_k", 2.375), ("iq4_k_r4", 4.5), ("iq3_ks", 3.1875)])
def test_bits_for_each_weight(name, bits):
    assert row_bytes(name, 2**20) * 8 / 2**20 == pytest.approx(bits, abs=1e-4)


def test_the_peaks_of_cards():
    assert peaks("H100", 3352 * 10**9, 900, 132, 1830 * 10**6) == pytest.approx((3352, 989, 1979), rel=1e-3)
    names = ("RX 7900 XT", "RX 7900 XTX", "RTX 3090 Ti", "RTX 4090 Laptop GPU", "llvmpipe")
    assert [bandwidth_gb_s(name) for name in names] == [800, 960, 1008, None, None]
    assert not any(map(bandwidth_gb_s, ("RTX 3060", "RX 9070 GRE", "RX 6800M", "RTX 5090 D", "RX 7600M XT")))


@pytest.mark.parametrize("name", ["f5e6915/gpu", "ik-cpu-experts", "quiet"])
def test_attention_and_dense_kernels_have_their_layer(capture_folder, name):
    capture = load(capture_folder(name))
    attention = capture.kernels.filter(pl.col("short_name").str.contains("^flash_attn_(mma_)?ext"))["layer"]
    assert attention.to_list() == list(range(12)) * (len(attention) // 12)
    other = capture.gpu_time.filter(part="other")
    assert other.drop_nulls("layer")["gpu_ns"].sum() > 0.9 * other["gpu_ns"].sum()
    assert capture.kernels["layer"][-1] is None  # the output layer


def test_layers_on_the_cpu_and_a_draft_take_no_numbers(capture_folder):
    assert load(capture_folder("partial-ngl")).kernels["layer"].tail(200).min() == 7
    capture = load(capture_folder("draft"))
    start, end = capture.passes.filter("draft").select("start_ns", "end_ns").row(-1)
    assert capture.kernels.filter(pl.col("start_ns").is_between(start, end))["layer"].count() == 0


def test_an_export_gives_the_same(today, tmp_path):
    export(today, tmp_path / "out")
    reopened = load(tmp_path / "out")
    assert all(getattr(reopened, name).equals(getattr(today, name)) for name in ("limits", "executions", "kernels"))


def test_markdown_for_an_issue(cli, capture_folder):
    folder = capture_folder("grouped-on")
    text = cli("explain", folder, "--markdown").out
    blocks = [token.content for token in MarkdownIt().parse(text) if token.type == "fence"]
    assert len(blocks) == 2
    assert "Grouped MUL_MAT_ID" in blocks[0]
    assert "| `mmq q4_K 768x2048, 512 tokens`" in text
    assert str(folder) not in text


def test_without_a_known_limit_shapes_are_ranked_by_their_time():
    matmul = {"op": "MUL_MAT", "type": "f16", "rows": 1000, "k": 1000, "calls": 1, "width": 1}
    rows = [matmul | {"total_ns": 1_000_000}, matmul | {"rows": 10, "total_ns": 3_000_000}]
    found = explain(Capture({"op_times": conform(pl.DataFrame(rows), SCHEMAS["op_times"])})).findings
    assert [finding.message for finding in found if finding.code == "kernel_limit"] == [
        "MUL_MAT f16 10x1000, 1 token: 1 call of 3.00 ms at under 0.1 GB/s, in all 75% of the time.",
        "MUL_MAT f16 1000x1000, 1 token: 1 call of 1.00 ms at 2.0 GB/s, in all 25% of the time.",
    ]
