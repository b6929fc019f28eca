"""Sizes that follow from how the kernels lay out their data. The CUDA headers check them with `static_assert`."""

from math import gcd

from moetrace.instrumented.contract import BUNDLE_ROWS, CHUNK, FULL_STEPS, STEP, STRIP_LINES
from moetrace.instrumented.matmul.checks import SizedNode
from moetrace.rules import ggml_types

FOUR_BITS, EIGHT_BITS = 144, 272  # bytes of a slice, with its scales


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def padded_k(node: SizedNode) -> int:
    return slices(node) * STEP * FULL_STEPS


def slices(node: SizedNode, steps: int = FULL_STEPS) -> int:
    return ceil_div(node.k, STEP * steps)


def has_half_tail(node: SizedNode) -> bool:
    """Whether the last slice of a quantized row is at most half full."""
    return node.quantized and slices(node, FULL_STEPS // 2) % 2 == 1


def strips(node: SizedNode) -> int:
    return ceil_div(node.rows, strip_rows(node))


def strip_rows(node: SizedNode) -> int:
    """Fused, half of a strip's lines are the gate's."""
    return STRIP_LINES // 2 if node.fused else STRIP_LINES


def slice_bytes(node: SizedNode, steps: int = FULL_STEPS) -> int:
    return ggml_types.TYPES[node.type].matrix_bytes(1, STEP * steps)


def long_span(node: SizedNode) -> int:
    """Slices of a row for one bulk copy. One alone often starts or ends within a sector, which is then read twice."""
    return next((span for span in (2, 3) if slices(node) % span == 0), 1)


def allows_bulk_copies(node: SizedNode) -> bool:
    """Their rows must start on a chunk, or else each bundle of rows must."""
    return node.row_bytes % CHUNK == 0 or (node.quantized and node.row_bytes % 2 == 0 and node.rows % BUNDLE_ROWS == 0)


def bundle_strides(row_bytes: int) -> list[int]:
    """The bytes by which a bulk copy steps over one, two and four rows of a bundle; none for rows of whole chunks.

    It can only step by whole chunks. Rounded down, a row starts a little way into its line: that is its drift.
    """
    return [rows * row_bytes // CHUNK * CHUNK for rows in (1, 2, 4) if row_bytes % CHUNK]


def most_drift(row_bytes: int) -> int:
    return sum(rows * row_bytes % CHUNK for rows in (1, 2, 4))


def line_pitch(node: SizedNode, steps: int = FULL_STEPS, span: int = 1, *, bulk: bool = False) -> int:
    """`span` slices of a row in shared memory: the whole chunks around them.

    An odd number of chunks keeps lanes from meeting in a bank, but would undo a long span's whole sectors.
    """
    size = span * slice_bytes(node, steps)
    if bulk and node.row_bytes % CHUNK:
        skew = most_drift(node.row_bytes) + (CHUNK - gcd(CHUNK, size) if slices(node, steps) > span else 0)
    else:
        skew = CHUNK - gcd(CHUNK, size, node.row_bytes)
    chunks = ceil_div(size + skew, CHUNK)
    return CHUNK * (chunks if span > 1 and node.row_bytes % CHUNK == 0 else chunks | 1)


def strip_bytes(node: SizedNode, steps: int = FULL_STEPS, span: int = 1, *, bulk: bool = False) -> int:
    return STRIP_LINES * line_pitch(node, steps, span, bulk=bulk)


def converted_inputs(node: SizedNode, rows: int) -> dict[str, int]:
    """Scratch memory for rows of activations as halves."""
    return {"halves": 2 * rows * padded_k(node), "scales": 4 * rows}
