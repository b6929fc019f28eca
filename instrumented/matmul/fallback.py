"""sync_fallback: the host sorts the pairs, and cuBLAS multiplies one expert at a time."""

import ctypes
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from moetrace.instrumented import gpu
from moetrace.instrumented.contract import SMALL_BLOCK_WARPS, WARP
from moetrace.instrumented.gpu import DeviceArray
from moetrace.instrumented.matmul.checks import SizedNode
from moetrace.instrumented.matmul.cublas import Matrix, multiply
from moetrace.instrumented.matmul.driver import Kernel
from moetrace.instrumented.matmul.launches import Launch, Problem, Schedule, source
from moetrace.instrumented.matmul.layout import ceil_div, converted_inputs, padded_k, slices, strips
from moetrace.rules.errors import MoetraceError


def schedule(node: SizedNode) -> Schedule:
    """Gather, scatter and, for quantized experts, the dequantizer: `run` puts them in order."""
    launches = [
        Launch(source("gather", node), (node.pairs, 1, 1), (WARP, SMALL_BLOCK_WARPS, 1)),
        Launch(
            source("scatter", node),
            (node.pairs, ceil_div(node.rows, SMALL_BLOCK_WARPS * WARP), 1),
            (WARP, SMALL_BLOCK_WARPS, 1),
        ),
    ]
    scratch = {"sorted_pairs": 4 * node.pairs, "sorted_out": 4 * node.pairs * node.rows}
    if node.quantized:
        kernel = source("gather_weights", node, FUSED=False, CP_ASYNC=True)
        launches.append(Launch(kernel, (strips(node), slices(node), 1), (WARP, 1, 1)))
        scratch["dense"] = 2 * node.rows * padded_k(node)
    return Schedule(tuple(launches), scratch | converted_inputs(node, node.pairs))


def run(
    node: SizedNode, kernels: Sequence[Kernel], problem: Problem, scratch: dict[str, DeviceArray], ids: DeviceArray
) -> None:
    stream = gpu.cupy().cuda.get_current_stream()
    if stream.ptr and stream.is_capturing():
        raise MoetraceError("sync_fallback waits for the GPU, so it cannot be captured in a CUDA graph")
    experts = ids.get().ravel()  # the first wait
    (known,) = np.nonzero((experts >= 0) & (experts < node.n_experts))
    if len(known) < node.pairs:
        scratch["bad_id"].fill(1)
    if len(known) == 0:
        return
    order = known[np.argsort(experts[known], kind="stable")].astype(np.int32)
    scratch["sorted_pairs"].view(np.int32)[: len(order)].set(order)
    stream.synchronize()

    gather, scatter = (_over_pairs(kernel, len(order)) for kernel in kernels[:2])
    at = {name: ctypes.c_void_p(array.data.ptr) for name, array in scratch.items()}
    gather([problem, at["sorted_pairs"]])
    pitch, kind = padded_k(node), "bf16" if node.type == "bf16" else "f16"
    used, firsts, counts = np.unique(experts[order], return_index=True, return_counts=True)
    for expert, first, count in zip(used.tolist(), firsts.tolist(), counts.tolist(), strict=True):
        if node.quantized:
            kernels[2]([problem, ctypes.c_int(expert), at["dense"]])
            weights = Matrix(scratch["dense"].data.ptr, node.rows, pitch, kind)
        else:
            weights = Matrix(problem.weights + expert * node.rows * node.row_bytes, node.rows, node.k, kind)
        inputs = Matrix(problem.halves + 2 * first * pitch, count, pitch, kind)
        out = Matrix(scratch["sorted_out"].data.ptr + 4 * first * node.rows, count, node.rows, "f32")
        multiply(weights, inputs, out, weights.pitch)
    scatter([problem, at["sorted_pairs"], at["sorted_out"]])


def _over_pairs(kernel: Kernel, pairs: int) -> Kernel:
    grid = kernel.launch.grid
    return kernel if pairs == grid[0] else Kernel(replace(kernel.launch, grid=(pairs, *grid[1:])))
