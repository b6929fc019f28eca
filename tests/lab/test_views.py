import polars as pl
import pytest

import moetrace
from moetrace import views
from moetrace.analyses.views import MOST_ROWS, cells, steps, timeline


def counts(funnel, scenario="as recorded"):
    return {
        code: rest for code, *rest in funnel.filter(scenario=scenario)["code", "passed", "stopped", "hidden"].rows()
    }


@pytest.mark.parametrize("only", [None, "stderr", "trace"])
def test_funnel_counts_the_gate_behind_the_logged_one(loaded, only):
    found = counts(views.gate_funnel(loaded("mixed-types-flag-true", only), what_if=[]))
    assert found == {
        "all": [279, 0, 0],
        "single_token": [197, 82, 0],
        "too_wide": [170, 27, 0],
        "float_experts": [170, 0, 0],
        "flag_off": [0, 170, 0],
        "unsupported_type": [0, 0, 42],
        "grouped": [0, 0, 0],
    }


def test_predicted_funnel_equals_that_of_the_real_run_with_the_change(loaded):
    predicted = views.gate_funnel(loaded("mixed-types-flag-true"), [{"DFLASH_MMID_GROUPED": "1"}])
    real = views.gate_funnel(loaded("mixed-types"), [])
    assert counts(predicted, "DFLASH_MMID_GROUPED=1") == counts(real)
    assert counts(real)["grouped"][0] == 128
    assert "logged" not in predicted.filter(pl.col("scenario") != "as recorded")["basis"]


@pytest.mark.parametrize("name", ["grouped-on", "f16-layer", "late-start", "no-telemetry", "early-router"])
def test_funnel_agrees_with_the_verdict(loaded, name):
    capture = loaded(name)
    found = counts(views.gate_funnel(capture))
    assert found["all"][0] == capture.executions.height
    assert found["grouped"][0] == capture.executions.filter(variant="grouped").height
    blockers = {blocker.code: blocker.executions for blocker in moetrace.explain(capture)["grouped"].blockers}
    assert {code: stopped + hidden for code, (_, stopped, hidden) in found.items() if stopped + hidden} == blockers


def test_no_funnel_where_there_is_no_verdict(loaded):
    assert views.gate_funnel(loaded("upstream-q4km")).is_empty()
    assert views.gate_funnel(loaded("no-telemetry", "stderr")).is_empty()


def test_a_filter_that_is_set_is_offered_for_removal(capture_folder):
    log = next(capture_folder("mixed-types-flag-true").glob("stderr*"))
    capture = moetrace.load(log, env={"DFLASH_MMID_GROUPED": "true", "DFLASH_MMID_GROUPED_TYPES": "4"})
    passed = dict(views.gate_funnel(capture).filter(code="grouped")["scenario", "passed"].rows())
    assert passed["DFLASH_MMID_GROUPED=1"] == 42  # the q8_0 layer
    assert passed["DFLASH_MMID_GROUPED=1, unset DFLASH_MMID_GROUPED_TYPES"] == 128


def test_map_cell_leads_to_its_lines_and_kernels(loaded, log_text):
    capture = loaded("mixed-types")
    found = cells.path_map(capture.decisions, views.expert_kernels(capture))
    stripes, lines, kernels = (frame.filter(layers="layer 1", widths="4") for frame in found)
    assert stripes["path", "variant", "reason", "executions"].rows() == [("mmvq", "moe", "unsupported_type", 20)]
    log = log_text("mixed-types").splitlines()
    assert sorted(lines["type"]) == ["iq4_nl", "mxfp4"]
    for kind, line in lines["type", "line"].rows():
        assert {f"type={kind}", "width=4", "reason=unsupported_type"} <= set(log[line - 1].split())
    assert dict(kernels["kernel", "launches"].rows()) == {"mul_mat_vec_q_moe": 20, "quantize_q8_1": 20}
    assert found.kernels["gpu_ns"].sum() == capture.executions["gpu_ns"].sum()


def test_map_of_a_large_server_run_keeps_every_execution(loaded):
    kinds = loaded("mixed-types").decisions.filter(layer=0, width=4).drop("layer", "width")
    places = pl.DataFrame({"layer": range(94)}).join(pl.DataFrame({"width": range(1, 513)}), how="cross")
    decisions = kinds.join(places, how="cross")
    found = cells.path_map(decisions, views.expert_kernels(moetrace.Capture({})))
    assert found.lines.height <= MOST_ROWS
    assert found.lines["executions"].sum() == found.stripes["executions"].sum() == decisions["executions"].sum()
    widths = found.stripes.sort("column")["widths"].unique(maintain_order=True).to_list()
    assert widths == [*map(str, range(1, 17)), "17-32", "33-64", "65-128", "129-256", "257-512"]
    assert found.stripes["layers"][0] == "layer 0-1"


def test_bins_of_a_long_run_keep_a_lone_capture(loaded):
    step = pl.int_range(500_000)
    mode = pl.when(step == 123_456).then(pl.lit("capture")).otherwise(pl.lit("replay"))
    bins = steps.mode_bins(pl.select(step=step, width=step % 300 + 1, mode=mode, line=step))
    assert bins.height <= MOST_ROWS
    assert bins["steps"].sum() == 500_000
    assert bins.filter(mode="capture")["first", "last", "widths"].rows() == [(123_456, 123_456, "129-256")]


def test_shapes_and_vetoes_show_why_graphs_stay_dormant(loaded):
    churn = views.step_shapes(loaded("graph-churn")).filter("steady")
    assert churn["repeats"].sum() == churn["replay"].sum() == 0 < churn["eager"].sum()
    vetoes = views.graph_vetoes(loaded("f16-layer"))
    assert vetoes["layer", "type", "basis"].unique().rows() == [(1, "f16", "logged")]
    assert views.graph_vetoes(loaded("mixed-types")).is_empty()


def test_timeline_holds_the_kernels_of_its_step(loaded):
    capture = loaded("mixed-types")
    (step,) = views.step_timeline(capture).filter(kind="step").rows(named=True)
    assert (step["mode"], step["width"]) == ("replay", 4)
    spans = views.step_timeline(capture, step=30)
    assert spans.filter(kind="kernel")["duration_ns"].sum() == capture.steps["gpu_ns"][30]
    assert spans.filter(kind="execution")["node"].equals(capture.executions.filter(step=30)["node"])
    assert "cudaGraphLaunch" in spans["name"]
    assert views.step_timeline(loaded("mixed-types", "stderr")).is_empty()
    with pytest.raises(moetrace.MoetraceError, match="steps 0 to 33"):
        views.step_timeline(capture, step=99)


def test_crowded_timeline_is_merged_without_loss(loaded):
    spans = timeline.spans(loaded("grouped-on")).collect()
    drawn = timeline.merged(spans)
    assert drawn.height <= MOST_ROWS < spans.height == drawn["spans"].sum()
