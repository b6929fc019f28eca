"""Every path, type and switch on a GPU, against float64. Run this file under memcheck and racecheck too."""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
from matmul.cases import (
    MOST_ERROR,
    QUANTIZED,
    SMALL_GPU,
    WAYS,
    WAYS_AND_TYPES,
    as_large_as,
    bundled_node,
    error,
    even_node,
    needs_gpu,
    ragged_node,
    random_operands,
    reference,
    run_on_gpu,
    scaled_mxfp4,
)

from moetrace.instrumented import gpu
from moetrace.instrumented.matmul.scales import FACTORS, MXFP4_EXPONENTS
from moetrace.rules.errors import MoetraceError

pytestmark = [needs_gpu, pytest.mark.usefixtures("card")]


@pytest.fixture(autouse=True)
def exact_allocations():
    """CuPy's pool would hide an overrun from compute-sanitizer."""
    with gpu.cupy().cuda.using_allocator(None):
        yield


@pytest.fixture
def small_gpu(card, monkeypatch):
    small = replace(card, multiprocessors=SMALL_GPU.multiprocessors, shared_bytes=SMALL_GPU.shared_bytes)
    monkeypatch.setattr(gpu, "current_gpu", lambda: small)


BULK_WAYS = [name for name in WAYS if "_tuned" in name or name == "mmq_wgmma"]
CASES = [
    pytest.param(WAYS[name], type_name, widths, id=f"{name}-{type_name}-{label}")
    for name, type_name in WAYS_AND_TYPES
    for label, widths in (("narrow", set(WAYS[name].widths) - {512}), ("wide", set(WAYS[name].widths) & {512}))
    if widths
]


@cache
def operands_and_reference(node, routing):
    operands = random_operands(node, routing)
    return operands, reference(node.type, operands)


def worst_error(way, nodes):
    errors = []
    for node, routing in product(nodes, ("spread", "one_expert")):
        operands, expected = operands_and_reference(node, routing)
        out, matmul = run_on_gpu(node, way.options, operands)
        matmul.check_ids()
        errors.append(error(out, expected))
    return float(np.max(errors))


@pytest.mark.parametrize(("way", "type_name", "widths"), CASES)
def test_even_sizes(way, type_name, widths, record_property):
    record_property("error", worst := worst_error(way, [even_node(type_name, width, way.fused) for width in widths]))
    assert worst <= MOST_ERROR


@pytest.mark.parametrize(("way", "type_name", "widths"), CASES)
@pytest.mark.usefixtures("small_gpu")
def test_ragged_sizes(way, type_name, widths, record_property):
    record_property("error", worst := worst_error(way, [ragged_node(type_name, width, way.fused) for width in widths]))
    assert worst <= MOST_ERROR


@pytest.mark.parametrize("way", BULK_WAYS)
@pytest.mark.parametrize("type_name", QUANTIZED)
def test_rows_that_come_in_bundles(way, type_name, record_property):
    way = WAYS[way]
    nodes = [bundled_node(type_name, width, way.fused) for width in way.widths[::3] + (64,) * (512 in way.widths)]
    record_property("error", worst := worst_error(way, nodes))
    assert worst <= MOST_ERROR


@pytest.mark.parametrize("way", ["single_tuned", "grouped_tuned", "mmq_plain", "mmq_wgmma", "sync_fallback"])
@pytest.mark.parametrize("exponent", MXFP4_EXPONENTS)
def test_mxfp4_at_the_ends_of_its_range(way, exponent):
    way = WAYS[way]
    node = bundled_node("mxfp4", way.widths[0])
    operands = scaled_mxfp4(node, exponent)
    assert error(run_on_gpu(node, way.options, operands)[0], reference("mxfp4", operands)) <= 1e-6


def test_mxfp4_beyond_its_range_is_refused():
    node = bundled_node("mxfp4", 1)
    with pytest.raises(MoetraceError, match="scales from 2\\^10 to 2\\^10"):
        run_on_gpu(node, WAYS["single"].options, scaled_mxfp4(node, 10))


@pytest.mark.parametrize("type_name", FACTORS)
def test_weights_are_right_up_to_where_they_are_refused(type_name):
    node, options = bundled_node(type_name, 1), WAYS["single_tuned"].options
    operands = as_large_as(node, 0.999)
    assert error(run_on_gpu(node, options, operands)[0], reference(type_name, operands)) <= MOST_ERROR
    with pytest.raises(MoetraceError, match=r"too large .* divide them by 2,"):
        run_on_gpu(node, options, as_large_as(node, 1.02))


@pytest.mark.parametrize(("way", "type_name"), WAYS_AND_TYPES)
@pytest.mark.parametrize("sizes", ["even", "ragged"])
def test_one_launch(way, type_name, sizes, request):
    """Every kernel once, for a short pass under racecheck."""
    way = WAYS[way]
    if sizes == "ragged":
        request.getfixturevalue("small_gpu")
        node = ragged_node(type_name, way.widths[-2] if len(way.widths) > 2 else way.widths[-1], way.fused)
    else:
        node = even_node(type_name, way.widths[0], way.fused)
    operands, expected = operands_and_reference(node, "spread")
    assert error(run_on_gpu(node, way.options, operands)[0], expected) <= MOST_ERROR


@pytest.mark.parametrize(
    "way",
    [
        "single_fused",
        "single_tuned_fused",
        "grouped_tuned",
        "moe",
        "mmq_stream_k",
        "mmq_no_cp_async",
        "mmq_wgmma",
        "sync_fallback",
    ],
)
@pytest.mark.parametrize("type_name", ["q4_0", "q8_0", "mxfp4"])
@pytest.mark.parametrize(("rows", "k"), [(77, 800), (80, 800), (80, 832), (80, 960)])
def test_a_row_ends_before_the_next_rows_bytes(way, type_name, rows, k):
    """Every other row is NaN, and must not leak into the one before it, whose last slice is short."""
    way = WAYS[way]
    node = replace(ragged_node(type_name, way.widths[:2][-1], way.fused), rows=rows, k=k)
    operands = random_operands(node, "one_expert")
    expected = reference(type_name, operands)
    operands.weights = operands.weights.copy()
    operands.weights[:, 1::2] = 0xFF
    out, _ = run_on_gpu(node, way.options, operands)
    assert error(out[..., ::2], expected[..., ::2]) <= MOST_ERROR


@pytest.mark.parametrize("way", WAYS.values(), ids=list(WAYS))
@pytest.mark.usefixtures("small_gpu")
def test_bad_ids_raise_and_leave_their_rows_alone(way):
    node = ragged_node(way.types[0], way.widths[:4][-1], way.fused)
    operands = random_operands(node)
    operands.ids[0, 0], operands.ids[-1, -1] = node.n_experts, -(2**31)
    out, matmul = run_on_gpu(node, way.options, operands)
    with pytest.raises(MoetraceError, match="the experts are 0 to 6"):
        matmul.check_ids()
    matmul.check_ids()
    expected = reference(node.type, operands)
    good = ~np.isnan(expected[..., 0])
    assert np.isnan(out[~good]).all()
    assert error(out[good], expected[good]) <= MOST_ERROR


@pytest.mark.parametrize(
    "way", ["single", "grouped", "moe", "mmq_stream_k", "mmf", "mmf_tiles", "mmvf", "sync_fallback", "mmq_wgmma"]
)
def test_activations_far_outside_the_range_of_f16(way):
    way = WAYS[way]
    node = even_node(way.types[0], way.widths[:3][-1])
    for magnitude in (1e-12, 1e12):
        operands = random_operands(node)
        operands.x *= magnitude
        out, _ = run_on_gpu(node, way.options, operands)
        assert error(out, reference(node.type, operands)) <= MOST_ERROR


@pytest.mark.parametrize("way", ["single", "grouped", "mmq_stream_k", "mmf", "mmf_tiles", "mmq_wgmma", "mmf_wgmma"])
def test_results_repeat_exactly(way):
    way = WAYS[way]
    node = even_node(way.types[0], way.widths[-1])
    operands = random_operands(node)
    assert len({run_on_gpu(node, way.options, operands)[0].tobytes() for _ in range(5)}) == 1
