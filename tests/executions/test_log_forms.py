"""Logs of other versions and other models, made by rewriting real ones."""

import re

import polars as pl
import pytest

import moetrace

OUTCOME = ("type", "width", "path", "mode", "fused", "step")


@pytest.fixture
def loaded(tmp_path):
    def load(text):
        (tmp_path / "stderr.log").write_text(text)
        return moetrace.load(tmp_path / "stderr.log")

    return load


def without(text, pattern):
    return "".join(line for line in text.splitlines(keepends=True) if not re.search(pattern, line))


def unnamed(text):
    order = {"gate": 0, "up": 1, "down": 3}
    return re.sub(r"ffn_moe_(\w+)-(\d+)", lambda m: f"node_{40 * int(m[2]) + 21 + order[m[1]]}", text)


REWRITES = {
    "unnamed nodes": unnamed,
    "names with spaces and keys": lambda text: text.replace("name=ffn_moe", "name=x (view) type=f16 ffn_moe"),
    "aligned with spaces": lambda text: re.sub(r" (type|width|path)=", r"   \1=", text),
    "version 2": lambda text: text.replace("variant=moe", "variant=legacy_moe"),
    "version 5": lambda text: text.replace(" node_eligible", " rocmfp3_ok=0 node_eligible"),
    "an unknown key": lambda text: text.replace(" width=", " tile=4 width="),
    "an unknown event": lambda text: text.replace("path=mmvq\n", "path=mmvq\n[dflash-mmid] event=prefetch n=3\n"),
}


@pytest.mark.parametrize("name", ["mixed-types", "graphs-disabled", "f16-layer"])
@pytest.mark.parametrize("rewrite", REWRITES)
@pytest.mark.slow
def test_the_same_executions(loaded, log_text, name, rewrite):
    expected = loaded(log_text(name)).executions.select(OUTCOME)
    capture = loaded(REWRITES[rewrite](log_text(name)))
    assert capture.executions.select(OUTCOME).equals(expected)
    assert capture.unread_lines.is_empty()


def test_a_node_number_is_no_layer(loaded, log_text):
    assert loaded(unnamed(log_text("mixed-types"))).executions["layer"].count() == 0


def test_version_1_stops_its_scan_at_the_first_veto(loaded, log_text):
    text = re.sub(r"(node_eligible=0\n)(.*event=graph.*\n)+", r"\1", log_text("f16-layer"))
    capture = loaded(text.replace("variant=single", "variant=legacy_moe reason=width_lt_2"))
    explanation = moetrace.explain(capture)
    assert capture.executions.select(OUTCOME).equals(loaded(log_text("f16-layer")).executions.select(OUTCOME))
    assert [blocker.code for blocker in explanation["cuda_graph"].blockers] == ["ineligible_node"]
    assert "single_token" in [blocker.code for blocker in explanation["grouped"].blockers]


def test_unknown_words_are_kept(loaded, log_text):
    text = log_text("mixed-types").replace("mxfp4", "q9_new").replace("path=mmq", "path=warp9")
    capture = loaded(text.replace("variant=moe reason=unsupported_type", "variant=fancy reason=moon_phase x=1"))
    assert {"q9_new", "warp9", "fancy", "moon_phase"} <= set(
        capture.executions.select("type", "path", "variant", "reason").unpivot()["value"]
    )
    assert "x=1" in capture.events["extra"]
    blocker = moetrace.explain(capture)["grouped"].blockers[0]
    assert (blocker.code, blocker.basis, blocker.executions) == ("moon_phase", "logged", 42)


def test_unread_lines_are_counted_with_their_numbers(loaded, log_text):
    lines = log_text("mixed-types").splitlines(keepends=True)
    number = next(i for i, line in enumerate(lines, 1) if "event=dispatch" in line)
    lines[number - 1] = lines[number - 1].replace("width=", "width=x")
    capture = loaded("".join(lines))
    assert capture.unread_lines["line"].to_list() == [number]
    assert any(f"line {number}" in notice.message for notice in moetrace.explain(capture).warnings)


def test_a_fused_float_launch_prints_nothing_and_is_still_counted(loaded, log_text):
    capture = loaded(without(log_text("f16-layer"), r"dispatch name=ffn_moe_(gate|up)-1 .* width=1 "))
    silent = capture.executions.filter(path="mmvf")
    assert silent.height == 10
    assert silent.select("node", "fused").unique().rows() == [("ffn_moe_gate-1+ffn_moe_up-1", True)]


@pytest.mark.parametrize("name", ["mixed-types", "graphs-disabled"])
def test_a_model_whose_down_is_fused_with_its_bias(loaded, log_text, name):
    columns = ("type", "width", "variant", "mode")
    expected = loaded(log_text(name)).executions.select(columns)
    capture = loaded(without(log_text(name), r"event=dispatch.*path=mmvq"))
    assert capture.executions.select(columns).equals(expected)
    assert moetrace.explain(capture)["grouped"].state == ("partial" if name == "mixed-types" else "engaged")


def test_one_node_many_times_over(loaded):
    """As test-backend-ops builds its graph."""
    work = "type=q4_K ne11=1 width=4"
    scan = f"[dflash-mmid] event=graph name=out {work} mmvq_max=16 mmvq_ok=1 mmq_ok=1 node_eligible=1\n" * 7
    launch = (
        f"[dflash-mmid] event=dispatch name=out {work} pairs=8 n_experts=32 top_k=2 mmvq_max=16 path=mmvq\n"
        "[dflash-mmid] event=mmvq type=q4_K width=4 pairs=8 variant=grouped\n"
    ) * 7
    capture = loaded((scan + launch) * 2 + scan * 5)
    assert capture.steps.select("mode", "executions").rows() == [("eager", 7), ("capture", 7)] + [("replay", 7)] * 5


def test_a_warm_up_line_marks_a_capture_that_is_never_replayed(loaded, log_text):
    steps = loaded(log_text("graph-churn")).steps
    lines = log_text("graph-churn").splitlines(keepends=True)
    lines.insert(steps["line"][5] + 11, "ggml_backend_cuda_graph_compute: CUDA graph warmup complete\n")
    assert loaded("".join(lines)).steps.filter(pl.col("mode") != "eager")["step"].to_list() == [5]


@pytest.mark.parametrize("kept", ["graph", "dispatch", "mmvq"])
def test_a_grep_for_one_event_says_nothing_of_graphs(loaded, log_text, kept):
    text = without(log_text("grouped-on"), f"^(?!.*event={kept})")
    assert moetrace.explain(loaded(text))["cuda_graph"].state == "unknown"
