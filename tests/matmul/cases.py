"""What the kernel tests share: every way to run a matmul, random operands, and the float64 reference."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pytest

from moetrace.instrumented import gpu
from moetrace.instrumented.matmul import TYPES, ExpertWeights, Matmul, Options, plan_matmul
from moetrace.instrumented.matmul.random_blocks import random_blocks
from moetrace.instrumented.matmul.scales import FACTORS, LARGEST_DECODED, scale_bytes
from moetrace.rules import ggml_types
from moetrace.rules.cuda.node import Node, Setup

MOST_ERROR = 5e-4
WIDTHS = (1, 2, 8, 9, 16, 17, 512)
QUANTIZED = tuple(name for name in TYPES if ggml_types.is_quantized(name))
GROUPED_BY_FORK = ("q4_K", "q5_K", "q6_K", "q4_0", "q8_0")
FLOATS = tuple(name for name in TYPES if name not in QUANTIZED)

H100 = gpu.Gpu(0, "H100", 900, 80 << 30, 132, 232448)
# So few multiprocessors that small shapes make blocks loop, and the least shared memory of any supported GPU.
SMALL_GPU = gpu.Gpu(0, "a small GPU", 860, 8 << 30, 3, 101376)
SMALL_HOPPER = replace(H100, multiprocessors=SMALL_GPU.multiprocessors)
# What most people own, by compute capability.
CARDS = {
    "8.6": gpu.Gpu(0, "RTX 3060", 860, 12 << 30, 28, 101376),
    "8.9": gpu.Gpu(0, "RTX 4090", 890, 24 << 30, 128, 101376),
    "12.0": gpu.Gpu(0, "RTX 5090", 1200, 32 << 30, 170, 101376),
}

needs_gpu = pytest.mark.skipif(gpu.unavailable() is not None, reason=gpu.unavailable() or "")


@dataclass(frozen=True)
class Way:
    types: tuple[str, ...]
    widths: tuple[int, ...]
    options: Options
    fused: bool = False


def _ways():
    variants = {"single": (1,), "grouped": WIDTHS[1:5], "moe": WIDTHS[1:5], "tokenwise": WIDTHS[1:5], "generic": (2, 8)}
    for variant, widths in variants.items():
        types = tuple(name for name in QUANTIZED if variant != "grouped" or name in GROUPED_BY_FORK)
        yield f"{variant}_tuned", Way(QUANTIZED, widths, Options(policy="tuned", variant=variant))
        yield f"{variant}_tuned_fused", Way(QUANTIZED, widths, Options(policy="tuned", variant=variant), fused=True)
        yield variant, Way(types, widths, Options(variant=variant))
        yield f"{variant}_fused", Way(types, widths, Options(variant=variant), fused=True)
        yield f"{variant}_no_cp_async", Way(("q4_K", "q6_K"), widths, Options(variant=variant, cp_async=False))
    for variant in ("single", "grouped"):
        options = Options(policy="tuned", variant=variant, prefetch=False)
        yield f"{variant}_tuned_no_prefetch", Way(("q4_K", "q6_K"), variants[variant], options)
    unskipped = {"skip_empty_tiles": False, "skip_empty_shards": False}
    for name, switches in {
        "stream_k": {},
        "plain": {"stream_k": False},
        "no_cp_async": {"cp_async": False},
        "empty_tiles": unskipped,
        "split": {"shards": 3},
        "split_stream_k": {"shards": 3, "stream_k": True},
        "split_empty_tiles": {"shards": 3, "skip_empty_tiles": False},
        "split_empty_shards": {"shards": 3, **unskipped},
        "wgmma": {"wgmma": True},
        "wgmma_no_bulk_copies": {"wgmma": True, "bulk_copies": False},
        "wgmma_split_empty_tiles": {"wgmma": True, "shards": 3, **unskipped},
    }.items():
        yield f"mmq_{name}", Way(QUANTIZED, WIDTHS, Options(path="mmq", **switches))
    for name, switches in {
        "": {},
        "_one_warp": {"all_warps": False},
        "_any_top_k": {"fixed_top_k": False},
        "_no_cp_async": {"cp_async": False},
        **{f"_unroll_{depth}": {"unroll": depth} for depth in (1, 2, 4, 8)},
    }.items():
        yield f"mmf{name}", Way(FLOATS, WIDTHS, Options(path="mmf", shared_tiles=False, **switches))
        yield f"mmf_tiles{name}", Way(FLOATS, WIDTHS, Options(path="mmf", shared_tiles=True, **switches))
    yield "mmf_wgmma", Way(FLOATS, WIDTHS, Options(path="mmf", shared_tiles=True, wgmma=True))
    yield "mmvf", Way(FLOATS, WIDTHS, Options(path="mmvf"))
    yield "mmvf_fused", Way(FLOATS, WIDTHS, Options(path="mmvf"), fused=True)
    yield "sync_fallback", Way(TYPES, WIDTHS, Options(path="sync_fallback"))
    yield "fork", Way(TYPES, WIDTHS, Options())
    yield "tuned", Way(TYPES, WIDTHS, Options(policy="tuned"))


WAYS = dict(_ways())
WAYS_AND_TYPES = [(name, type_name) for name, way in WAYS.items() for type_name in way.types]


def even_node(type_name, width, fused=False):
    return Node(type_name, width, top_k=4, n_experts=12, ne11=1, rows=160, k=1024, fused=fused)


def ragged_node(type_name, width, fused=False):
    """No size is a multiple of a tile's, and the rows of most types start off a 16-byte boundary."""
    k = {256: 768, 32: 800, 1: 808}[ggml_types.TYPES[type_name].block_size]
    return Node(type_name, width, top_k=3, n_experts=7, ne11=3, rows=77, k=k, fused=fused)


def bundled_node(type_name, width, fused=False):
    """Ragged, but bulk copies can take its rows, eight at a time. They are long enough for several spans."""
    k = {256: 2304, 32: 1344, 1: 1352}[ggml_types.TYPES[type_name].block_size]
    return replace(ragged_node(type_name, width, fused), rows=88, k=k)


def plan_on(device, node, options):
    return plan_matmul(node, Setup(device.device), options)


@dataclass
class Operands:
    weights: np.ndarray
    gate: np.ndarray | None
    x: np.ndarray
    ids: np.ndarray


def random_operands(node, routing="spread"):
    """`spread` leaves expert 1 without a token; `one_expert` sends every pair to the last."""
    random = np.random.default_rng(node.width)

    ids = np.array([random.permutation(np.delete(np.arange(node.n_experts), 1)) for _ in range(node.width)], np.int32)
    ids = np.ascontiguousarray(ids[:, : node.top_k])
    if routing == "one_expert":
        ids[:] = node.n_experts - 1
    x = random.standard_normal((node.width, node.ne11, node.k), np.float32)
    weights, gate = (_matrices(node.type, node.n_experts, node.rows, node.k, seed) for seed in (1, 2))
    return Operands(weights, gate if node.fused else None, x, ids)


def scaled_mxfp4(node, exponent):
    """Random operands whose every block has that power of two as its scale."""
    return _with_scales(node, np.uint8([127 + exponent]))


def as_large_as(node, share, which=0):
    """Random operands whose every block has that share of the largest d that is taken, or of dmin. The other is 0."""
    scales = [share * LARGEST_DECODED / factor * (at == which) for at, factor in enumerate(FACTORS[node.type])]
    return _with_scales(node, np.float16(scales))


def _with_scales(node, scales):
    operands = random_operands(node)
    blocks = operands.weights.reshape(-1, ggml_types.TYPES[node.type].block_bytes).copy()
    blocks[:, scale_bytes(node.type)] = scales.view(np.uint8)
    return replace(operands, weights=blocks.reshape(operands.weights.shape))


@cache
def _matrices(type_name, n_experts, rows, k, seed):
    blocks = n_experts * rows * k // max(8, ggml_types.TYPES[type_name].block_size)
    return random_blocks(type_name, blocks, k, seed).reshape(n_experts, rows, -1)


def reference(type_name, operands):
    gguf = pytest.importorskip("gguf")
    x = np.broadcast_to(operands.x, (*operands.ids.shape, operands.x.shape[-1]))

    def products(matrices):
        result = np.full((*operands.ids.shape, matrices.shape[1]), np.nan)
        for expert in np.intersect1d(operands.ids, range(len(matrices))):
            dense = gguf.quants.dequantize(matrices[expert], gguf.GGMLQuantizationType[type_name.upper()])
            result[operands.ids == expert] = x[operands.ids == expert].astype(np.float64) @ dense.astype(np.float64).T
        return result

    if operands.gate is None:
        return products(operands.weights)
    gate = products(operands.gate)
    return products(operands.weights) * gate / (1 + np.exp(-gate))


def error(out, expected):
    """The normalized mean squared error of the worst pair; NaN if anything was left unwritten."""
    return np.max(np.sum((out - expected) ** 2, axis=-1) / np.sum(expected**2, axis=-1))


def matmul_within_limits(node, options):
    """The driver would not refuse a block that is too large only for an imposed card. wgmma counts on Hopper's."""
    matmul = Matmul(plan_on(gpu.current_gpu(), node, options))
    if matmul.resources and not matmul.plan.options.wgmma:
        assert matmul.resources[2] <= gpu.current_gpu().shared_bytes
    return matmul


def run_on_gpu(node, options, operands):
    """The output, written over NaNs, and the matmul that wrote it."""
    cp = gpu.cupy()
    weights, gate = (
        None
        if data is None
        else ExpertWeights(type=node.type, n_experts=node.n_experts, rows=node.rows, k=node.k, data=data)
        for data in (operands.weights, operands.gate)
    )
    x, ids = cp.asarray(operands.x), cp.asarray(operands.ids)
    out = cp.asarray(np.full((node.width, node.top_k, node.rows), np.nan, np.float32))
    matmul = matmul_within_limits(node, options)
    matmul.launch(weights, x, ids, out, gate=gate)
    return out.get(), matmul
