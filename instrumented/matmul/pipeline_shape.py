"""The shape of the wgmma kernel's items, and the depth of its rings."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil

from moetrace.instrumented.contract import (
    ATOM_BYTES,
    CHUNK,
    FULL_STEPS,
    GROUP_ROWS,
    HOPPER_SHARED_BYTES,
    ITEM_STAGES,
    PRODUCT_COLUMNS,
    STEP,
    WARP,
    WGMMA_COLUMNS,
)
from moetrace.instrumented.matmul.checks import SizedNode
from moetrace.instrumented.matmul.layout import ceil_div, line_pitch, long_span

NARROW = 64  # columns; up to here reading the weights takes longer than multiplying them
_ROOM = HOPPER_SHARED_BYTES - 6 * 1024  # so that the helper's blocks can start beside it
_BARRIER_BYTES = 16  # of a stage
_MOST_STAGES = 8
_LONG_K = 4096
_FEW = 16  # columns


@dataclass(frozen=True)
class PipelineShape:
    """`groups` warpgroups by `columns` pairs. The rings hold `stages` spans of weights and `piece_stages` pieces."""

    groups: int
    columns: int
    span: int
    piece_atoms: int
    stages: int
    piece_stages: int

    def pitch(self, node: SizedNode) -> int:
        return line_pitch(node, span=self.span) if node.quantized else ATOM_BYTES

    def shared_bytes(self, node: SizedNode) -> int:
        """As pipeline.cuh divides it."""
        rings = (
            (self.piece_stages, self.piece_atoms * self.columns * ATOM_BYTES),
            (self.stages, self.groups * GROUP_ROWS * self.pitch(node)),
            (ITEM_STAGES, 16 + 4 * WARP * ceil_div(self.columns, WARP) + 8 * self.columns),
        )
        return sum(stages * (size + _BARRIER_BYTES) for stages, size in rings)


def slice_steps(node: SizedNode) -> int:
    """A slice of floats is one atom."""
    return FULL_STEPS if node.quantized else ATOM_BYTES // (2 * STEP)


def pipeline_shape(node: SizedNode) -> PipelineShape:
    """As narrow as holds most experts' pairs. What the weights leave of shared memory goes to the activations."""

    def first_to_fit(shapes: Iterator[PipelineShape]) -> PipelineShape:
        return next(shape for shape in shapes if shape.shared_bytes(node) <= _ROOM)

    even_share = node.high_load / ceil(node.high_load / WGMMA_COLUMNS)
    shape = first_to_fit(_candidates(node, PRODUCT_COLUMNS * ceil(even_share / PRODUCT_COLUMNS)))
    return first_to_fit(replace(shape, piece_stages=count) for count in range(_MOST_STAGES, 1, -1))


def _candidates(node: SizedNode, columns: int) -> Iterator[PipelineShape]:
    """The best first. Each item gathers its activations anew, so a wide one is as tall as the registers allow."""
    depths = range(_MOST_STAGES, 1, -1)
    if not node.quantized:
        yield from (PipelineShape(4 if columns <= 128 else 3, columns, 1, 1, stages, stages) for stages in depths)
    elif columns > NARROW:
        yield from (PipelineShape(3, columns, 1, atoms, 2, 2) for atoms in (4, 2))
    elif node.k < _LONG_K and columns > _FEW and node.row_bytes % CHUNK:  # only one warp is left to gather
        yield from (PipelineShape(4, columns, 1, 2, stages, 3) for stages in depths)
    else:
        tall = [(4, long_span(node))] * (node.k >= _LONG_K and columns > _FEW)
        for groups, span in (*tall, (2, long_span(node)), (2, 1)):
            yield from (PipelineShape(groups, columns, span, 4, stages, 2) for stages in depths)
