"""The kernels' source, run on the CPU. Each kernel costs a g++ run, so this is a sample; a GPU runs them all."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from matmul.cases import (
    MOST_ERROR,
    SMALL_GPU,
    SMALL_HOPPER,
    WAYS,
    as_large_as,
    bundled_node,
    error,
    even_node,
    plan_on,
    ragged_node,
    random_operands,
    reference,
    scaled_mxfp4,
)
from matmul.emulator import emulate

from moetrace.instrumented.matmul.scales import FACTORS, MXFP4_EXPONENTS
from moetrace.instrumented.matmul.schedule import schedule_of

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("g++"), reason="the emulator needs g++")]


def run(way, node, operands):
    options = WAYS[way].options
    device = SMALL_HOPPER if options.wgmma or options.policy == "tuned" else SMALL_GPU
    return emulate(node, schedule_of(plan_on(device, node, options), device), operands)


@pytest.mark.parametrize(
    ("way", "type_name", "make_node", "width"),
    [
        ("single", "q4_K", even_node, 1),
        ("single_fused", "iq4_nl", ragged_node, 1),
        ("grouped", "q6_K", ragged_node, 16),
        ("grouped_fused", "q8_0", even_node, 9),
        ("moe", "q5_K", ragged_node, 9),
        ("tokenwise", "q8_0", ragged_node, 2),
        ("generic", "q4_0", ragged_node, 8),
        ("mmq_stream_k", "q4_K", ragged_node, 40),
        ("mmq_split_empty_tiles", "q4_K", ragged_node, 40),
        ("mmq_no_cp_async", "q6_K", ragged_node, 17),
        ("mmq_plain", "q4_0", even_node, 9),
        ("mmvf_fused", "f16", ragged_node, 2),
        ("mmf_one_warp", "bf16", ragged_node, 17),
        ("mmf_tiles", "f16", ragged_node, 40),
        ("single_tuned_fused", "mxfp4", ragged_node, 1),
        ("single_tuned", "iq4_xs", even_node, 1),
        ("grouped_tuned", "q3_K", ragged_node, 9),
        ("grouped_tuned_fused", "q5_0", even_node, 16),
        ("tuned", "q4_K", even_node, 10),
        ("tuned", "q6_K", ragged_node, 40),
        ("mmq_wgmma", "q4_K", even_node, 40),
        ("mmq_wgmma", "mxfp4", ragged_node, 17),
        ("mmq_wgmma_split_empty_tiles", "q5_0", ragged_node, 9),
        ("mmq_wgmma_split_empty_tiles", "q4_K", even_node, 40),
        ("single_tuned_fused", "mxfp4", bundled_node, 1),
        ("grouped_tuned", "q6_K", bundled_node, 9),
        ("grouped_tuned", "q8_0", bundled_node, 9),
        ("mmq_wgmma", "mxfp4", bundled_node, 9),
        ("grouped_tuned_no_prefetch", "q4_K", bundled_node, 2),
        ("mmq_wgmma", "q6_K", even_node, 9),
        ("mmq_wgmma", "q4_0", ragged_node, 350),
        ("mmf_wgmma", "bf16", ragged_node, 40),
    ],
)
def test_matches_the_reference_and_survives_bad_ids(way, type_name, make_node, width):
    node = make_node(type_name, width, WAYS[way].fused)
    operands = random_operands(node, "one_expert")
    out, flagged = run(way, node, operands)
    assert error(out, reference(type_name, operands)) <= MOST_ERROR
    assert not flagged

    operands = random_operands(node)
    operands.ids[0, 0], operands.ids[-1, -1] = node.n_experts, -1
    out, flagged = run(way, node, operands)
    expected = reference(type_name, operands)
    good = ~np.isnan(expected[..., 0])
    assert flagged
    assert np.isnan(out[~good]).all()
    assert error(out[good], expected[good]) <= MOST_ERROR


@pytest.mark.parametrize(("width", "rows"), [(9, 200), (60, 456), (200, 328)])
def test_wgmma_covers_every_row_however_its_last_round_is_cut(width, rows):
    node = replace(even_node("q4_K", width), rows=rows, k=512)
    operands = random_operands(node)
    expected = reference("q4_K", operands)
    for blocks in (1, 2, 5, 7, 9, 14, 17, 20, 31, 50, 132):
        device = replace(SMALL_HOPPER, multiprocessors=blocks)
        out, _ = emulate(node, schedule_of(plan_on(device, node, WAYS["mmq_wgmma"].options), device), operands)
        assert error(out, expected) <= MOST_ERROR, blocks


@pytest.mark.parametrize("step", [0, 1], ids=["at_the_end", "past_it"])
@pytest.mark.parametrize(("end", "outward"), [(min(MXFP4_EXPONENTS), -1), (max(MXFP4_EXPONENTS), 1)])
def test_the_range_that_is_checked_is_the_one_that_mxfp4_decodes_exactly(end, outward, step):
    node = bundled_node("mxfp4", 9)
    operands = scaled_mxfp4(node, end + step * outward)
    is_exact = error(run("mmq_wgmma", node, operands)[0], reference("mxfp4", operands)) <= 1e-6
    assert is_exact == (step == 0)


@pytest.mark.parametrize(("type_name", "which"), [(name, at) for name in FACTORS for at in range(len(FACTORS[name]))])
def test_the_range_that_is_checked_ends_where_decoding_overflows(type_name, which):
    node = bundled_node(type_name, 1)
    within, beyond = as_large_as(node, 0.999, which), as_large_as(node, 1.02, which)
    assert error(run("single", node, within)[0], reference(type_name, within)) <= MOST_ERROR
    assert not np.isfinite(run("single", node, beyond)[0]).all()
