"""Real models' shapes on a GPU, where the launch geometry is not that of the small tests."""

from itertools import pairwise, product

import numpy as np
import pytest
from matmul.cases import MOST_ERROR, Operands, error, matmul_within_limits, needs_gpu, plan_on, reference

from moetrace.instrumented import gpu
from moetrace.instrumented.bench.cells import SHAPES, make_cell
from moetrace.instrumented.bench.routing import random_ids
from moetrace.instrumented.bench.timing import as_graph
from moetrace.instrumented.matmul import ExpertWeights, Matmul, Options
from moetrace.rules.errors import MoetraceError

pytestmark = needs_gpu
OTHER_SHAPES = ("14336x4096x8x2-down", "512x2048x512x10-down", "1536x1001x60x6")
MODELS = [
    *product([*SHAPES, *OTHER_SHAPES], ["q4_K", "q6_K", "q8_0", "f16"]),
    ("2880x2880x32x4", "mxfp4"),
    ("4096x1408x128x8", "iq4_xs"),
    ("1408x4096x128x8-down", "q5_0"),
    ("qwen3-30b-up", "q3_K"),
]


@pytest.mark.parametrize(("shape", "type_name"), MODELS)
def test_sampled_rows_match_and_all_are_written(shape, type_name, card):
    cp, random, first = gpu.cupy(), np.random.default_rng(0), make_cell(shape, type_name, 1).node
    if first.n_experts * first.rows * first.row_bytes > card.memory_bytes / 4:
        pytest.skip("too large for this GPU")
    weights = ExpertWeights.random(type_name, n_experts=first.n_experts, rows=first.rows, k=first.k)
    rows = [0, first.rows - 1, *random.integers(first.rows, size=10)]
    sample = np.stack([weights.data.reshape(first.n_experts, first.rows, -1)[:, row].get() for row in rows], axis=1)
    for width in (1, 2, 4, 8, 16, 32, 128, 512, 2048):
        node = make_cell(shape, type_name, width).node
        x = random.standard_normal((width, node.ne11, node.k), np.float32)
        ids = random_ids("skewed", width, node.top_k, node.n_experts, random)
        expected = reference(type_name, Operands(sample, None, x, ids))
        assert 0.2 < np.mean(expected**2) < 5
        without_prefetch = [Options(policy="tuned", prefetch=False)] * (width <= 2)
        for options in (Options(), Options(policy="tuned"), *without_prefetch):
            out = cp.full((width, node.top_k, node.rows), np.nan, np.float32)
            matmul = matmul_within_limits(node, options)
            matmul.launch(weights, cp.asarray(x), cp.asarray(ids), out)
            out = out.get()
            assert not np.isnan(out).any()
            assert error(out[..., rows], expected) <= MOST_ERROR, (width, options)
    cp.get_default_memory_pool().free_all_blocks()


@pytest.mark.parametrize(
    ("shape", "type_name", "width", "shards"),
    [
        ("qwen3-30b-up", "q4_K", 128, 1),
        ("qwen3-30b-down", "q8_0", 512, 3),
        ("qwen3-30b-up", "f16", 512, 1),
        ("2880x2880x32x4", "mxfp4", 2048, 1),
    ],
)
def test_large_products_repeat_bit_for_bit(shape, type_name, width, shards):
    """Two inputs alternate, so that a tile which is read before it has landed shows."""
    cp, random, node = gpu.cupy(), np.random.default_rng(0), make_cell(shape, type_name, width).node
    weights = ExpertWeights.random(type_name, n_experts=node.n_experts, rows=node.rows, k=node.k)
    matmul = Matmul(plan_on(gpu.current_gpu(), node, Options(policy="tuned", shards=shards)))
    ids = cp.asarray(random_ids("skewed", width, node.top_k, node.n_experts, random))
    inputs = [cp.asarray(random.standard_normal((width, node.ne11, node.k), np.float32)) for _ in range(2)]

    def product_of(x):
        out = cp.full((width, node.top_k, node.rows), np.nan, np.float32)
        matmul.launch(weights, x, ids, out)
        return out

    pairs = [(x, product_of(x)) for x in inputs]
    assert all(cp.array_equal(product_of(x), first) for x, first in pairs * 100)


def test_operands_that_do_not_fit_are_refused():
    cp, node = gpu.cupy(), make_cell("256x32x4x2", "q4_K", 3).node
    weights, other = (ExpertWeights.random("q4_K", n_experts=4, rows=rows, k=256) for rows in (32, 16))
    matmul = Matmul(plan_on(gpu.current_gpu(), node, Options()))
    x, ids, out = cp.zeros((3, 256), np.float32), cp.zeros((3, 2), np.int32), cp.zeros((3, 2, 32), np.float32)
    for changes, message in [
        ({"activations": x[:2]}, r"activations must be float32 \[3, 256\]"),
        ({"activations": x.get()}, "must be a CuPy array"),
        ({"activations": cp.zeros((3, 512), np.float32)[:, ::2]}, "must be contiguous"),
        ({"activations": cp.zeros(769, np.float32)[1:].reshape(3, 256)}, "16-byte boundary"),
        ({"ids": cp.zeros((3, 2), np.int64)}, "ids must be int32"),
        ({"out": out[:2]}, r"out must be float32 \[3, 2, 32\]"),
        ({"out": x.ravel()[:192].reshape(3, 2, 32)}, "must not share memory"),
        ({"weights": other}, "the plan is for"),
        ({"gate": other}, "gate and up must match"),
    ]:
        with pytest.raises(MoetraceError, match=message):
            matmul.launch(**{"weights": weights, "activations": x, "ids": ids, "out": out} | changes)


@pytest.mark.parametrize("width", [4, 256])
def test_overlapping_launches_wait_for_their_inputs(width):
    """Each reads what the one before wrote, and all share their scratch memory."""
    cp, random, node = gpu.cupy(), np.random.default_rng(0), make_cell("2880x2880x32x4-down", "mxfp4", width).node
    x = random.standard_normal((width, node.top_k, node.k), np.float32)

    def chain(options):
        matmul = Matmul(plan_on(gpu.current_gpu(), node, options))
        values = [cp.asarray(x), *(cp.asarray(np.full_like(x, np.nan)) for _ in ids)]

        def launch_all():
            for own_ids, (source, target) in zip(ids, pairwise(values), strict=True):
                matmul.launch(weights, source, own_ids, target)

        replay = as_graph(launch_all)
        replay()
        return values[-1].get()

    with cp.cuda.Stream(non_blocking=True):
        weights = ExpertWeights.random("mxfp4", n_experts=node.n_experts, rows=node.rows, k=node.k)
        ids = [cp.asarray(random_ids("uniform", width, node.top_k, node.n_experts, random)) for _ in range(8)]
        assert error(chain(Options(policy="tuned")), chain(Options(policy="tuned", overlap=False))) <= 1e-6
