"""Sizes that follow from how the kernels lay out their data; each mirrors a constant of the CUDA headers."""

from moetrace.instrumented.matmul.checks import SizedNode
from moetrace.rules import ggml_types

STEP = 32  # weights of a row in one step
FULL_STEPS = 8  # in a slice of a quantized type
CHUNK = 16  # bytes in one copy


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def padded_k(node: SizedNode) -> int:
    return slices(node) * STEP * FULL_STEPS


def slices(node: SizedNode, steps: int = FULL_STEPS) -> int:
    return ceil_div(node.k, STEP * steps)


def strips(node: SizedNode) -> int:
    return ceil_div(node.rows, 8 if node.fused else 16)


def slice_bytes(node: SizedNode, steps: int = FULL_STEPS) -> int:
    return ggml_types.TYPES[node.type].matrix_bytes(1, STEP * steps)


def aligned(node: SizedNode, steps: int = FULL_STEPS) -> bool:
    """Whether every slice is whole and starts on a chunk."""
    return node.k % (STEP * steps) == 0 and slice_bytes(node, steps) % CHUNK == 0


def strip_bytes(node: SizedNode, steps: int = FULL_STEPS) -> int:
    """One slice of a strip in shared memory."""
    chunks = ceil_div(slice_bytes(node, steps) + (0 if aligned(node, steps) else CHUNK - 2), CHUNK)
    return 16 * (chunks | 1) * CHUNK


def converted_inputs(node: SizedNode, rows: int) -> dict[str, int]:
    """Scratch memory for rows of activations as halves."""
    return {"halves": 2 * rows * padded_k(node), "scales": 4 * rows}
