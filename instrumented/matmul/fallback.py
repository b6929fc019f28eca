"""sync_fallback: the host sorts the pairs, and cuBLAS multiplies one expert at a time."""

import ctypes
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from moetrace.instrumented import gpu
from moetrace.instrumented.gpu import DeviceArray
from moetrace.instrumented.matmul.checks import SizedNode
from moetrace.instrumented.matmul.driver import Kernel
from moetrace.instrumented.matmul.launches import WARP, Launch, Problem, Schedule, source
from moetrace.instrumented.matmul.layout import ceil_div, converted_inputs, padded_k, slices, strips
from moetrace.rules.errors import MoetraceError

_F32, _F16, _BF16 = 0, 2, 14  # cudaDataType


def schedule(node: SizedNode) -> Schedule:
    """Gather, scatter and, for quantized experts, the dequantizer: `run` puts them in order."""
    launches = [
        Launch(source("gather", node), (node.pairs, 1, 1), (WARP, 8, 1)),
        Launch(source("scatter", node), (node.pairs, ceil_div(node.rows, 8 * WARP), 1), (WARP, 8, 1)),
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
    gemm = _Gemm(node, problem.halves, scratch["sorted_out"].data.ptr)
    used, counts = np.unique(experts[known], return_counts=True)
    for expert, count in zip(used.tolist(), counts.tolist(), strict=True):
        if node.quantized:
            kernels[2]([problem, ctypes.c_int(expert), at["dense"]])
        gemm(
            scratch["dense"].data.ptr if node.quantized else problem.weights + expert * node.rows * node.row_bytes,
            count,
        )
    scatter([problem, at["sorted_pairs"], at["sorted_out"]])


def _over_pairs(kernel: Kernel, pairs: int) -> Kernel:
    grid = kernel.launch.grid
    return kernel if pairs == grid[0] else Kernel(replace(kernel.launch, grid=(pairs, *grid[1:])))


class _Gemm:
    """Each call multiplies a matrix of halves with the next `count` sorted rows of activations."""

    def __init__(self, node: SizedNode, halves: int, out: int) -> None:
        from cupy_backends.cuda.libs import cublas

        self._cublas, self._handle = cublas, gpu.cupy().cuda.device.get_cublas_handle()
        self._halves, self._out, self._rows, self._pitch = halves, out, node.rows, padded_k(node)
        self._k, self._kind = self._pitch if node.quantized else node.k, _BF16 if node.type == "bf16" else _F16
        self._one, self._zero = ctypes.c_float(1), ctypes.c_float(0)

    def __call__(self, matrix: int, count: int) -> None:
        cublas = self._cublas
        cublas.gemmEx(
            *(self._handle, cublas.CUBLAS_OP_T, cublas.CUBLAS_OP_N, self._rows, count, self._k),
            *(ctypes.addressof(self._one), matrix, self._kind, self._k, self._halves, self._kind, self._pitch),
            *(ctypes.addressof(self._zero), self._out, _F32, self._rows),
            *(cublas.CUBLAS_COMPUTE_32F, cublas.CUBLAS_GEMM_DEFAULT),
        )
        self._halves += 2 * count * self._pitch
        self._out += 4 * count * self._rows
