"""cuBLAS's matrix product, for sync_fallback and as the benchmark's limit of arithmetic."""

import ctypes
from typing import NamedTuple

from moetrace.instrumented import gpu

_DATA_TYPES = {"f32": 0, "f16": 2, "bf16": 14}  # cudaDataType
_ONE, _ZERO = ctypes.c_float(1), ctypes.c_float(0)


class Matrix(NamedTuple):
    """`pitch` counts values."""

    address: int
    rows: int
    pitch: int
    type: str


def multiply(weights: Matrix, inputs: Matrix, out: Matrix, k: int) -> None:
    """Row i of `out` becomes the weights times row i of `inputs`. On CuPy's current stream."""
    from cupy_backends.cuda.libs import cublas

    a, b, c = ((matrix.address, _DATA_TYPES[matrix.type], matrix.pitch) for matrix in (weights, inputs, out))
    cublas.gemmEx(
        *(gpu.cupy().cuda.device.get_cublas_handle(), cublas.CUBLAS_OP_T, cublas.CUBLAS_OP_N),
        *(weights.rows, inputs.rows, k, ctypes.addressof(_ONE), *a, *b, ctypes.addressof(_ZERO), *c),
        *(cublas.CUBLAS_COMPUTE_32F, cublas.CUBLAS_GEMM_DEFAULT),
    )
