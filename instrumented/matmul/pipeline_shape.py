"""The shape of the wgmma kernel's items, and the depth of its rings."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import ceil

from moetrace.instrumented.contract import (
    ATOM_BYTES,
    CHUNK,
    FULL_STEPS,
    GROUP_ROWS,
    HOPPER_SHARED_BYTES,
    PRODUCT_COLUMNS,
    STEP,
    WARP,
    WGMMA_COLUMNS,
)
from moetrace.instrumented.matmul.checks import SizedNode
from moetrace.instrumented.matmul.layout import (
    EIGHT_BITS,
    FOUR_BITS,
    ceil_div,
    line_pitch,
    long_span,
    slice_bytes,
    slices,
)

FEW = 16  # columns
_NARROW = 64  # columns; up to here reading the weights takes longer than multiplying them
_ROOM = HOPPER_SHARED_BYTES - 6 * 1024  # so that the helper's blocks can start beside it, with up to 256 experts
_BARRIER_BYTES = 16  # of a stage
_MOST_STAGES = 8
_LONG_K = 4096


@dataclass(frozen=True)
class PipelineShape:
    """`groups` warpgroups by `columns` pairs. The rings hold `stages` spans of weights and `piece_stages` pieces.

    If `staggered`, a stage of weights is one warpgroup's.
    """

    groups: int
    columns: int
    span: int
    piece_atoms: int
    stages: int
    piece_stages: int
    bulk: bool = False
    staggered: bool = False

    def pitch(self, node: SizedNode) -> int:
        return line_pitch(node, span=self.span, bulk=self.bulk) if node.quantized else ATOM_BYTES

    def item_stages(self, node: SizedNode) -> int:
        """Fewer share the work more evenly. A third lets weights run a whole item ahead, if their ring holds one."""
        return 3 if self.stages * self.span >= self._readers * slices(node, slice_steps(node)) else 2

    def shared_bytes(self, node: SizedNode) -> int:
        """As pipeline.cuh divides it."""
        rings = (
            (self.piece_stages, 1, self.piece_atoms * self.columns * ATOM_BYTES),
            (self.stages, self._readers, self.groups // self._readers * GROUP_ROWS * self.pitch(node)),
            (self.item_stages(node), 1, 16 + 4 * WARP * ceil_div(self.columns, WARP) + 8 * self.columns),
        )
        return sum(count * size + ceil_div(count, readers) * readers * _BARRIER_BYTES for count, readers, size in rings)

    @property
    def _readers(self) -> int:
        """Of the weights' ring."""
        return self.groups if self.staggered else 1


def slice_steps(node: SizedNode) -> int:
    """A slice of floats is one atom."""
    return FULL_STEPS if node.quantized else ATOM_BYTES // (2 * STEP)


def pipeline_shape(node: SizedNode, *, bulk: bool) -> PipelineShape:
    """As narrow as holds most experts' pairs. What the weights leave of shared memory goes to the activations."""

    def first_to_fit(shapes: Iterator[PipelineShape]) -> PipelineShape:
        as_loaded = (replace(shape, bulk=bulk) for shape in shapes)
        return next(shape for shape in as_loaded if shape.shared_bytes(node) <= _ROOM)

    even_share = node.high_load / ceil(node.high_load / WGMMA_COLUMNS)
    shape = first_to_fit(_candidates(node, PRODUCT_COLUMNS * ceil(even_share / PRODUCT_COLUMNS), bulk=bulk))
    return first_to_fit(replace(shape, piece_stages=count) for count in range(_MOST_STAGES, 1, -1))


def _candidates(node: SizedNode, columns: int, *, bulk: bool) -> Iterator[PipelineShape]:
    """The best first. Each item gathers its activations anew, so a wide one is as tall as the registers allow."""
    depths = range(_MOST_STAGES, 1, -1)
    if node.quantized and bulk:
        yield from _staggered(node, columns)
    if not node.quantized:
        yield from (PipelineShape(4 if columns <= 128 else 3, columns, 1, 1, stages, stages) for stages in depths)
    elif columns > _NARROW:
        yield from (PipelineShape(groups, columns, 1, atoms, 2, 2) for groups in (3, 2) for atoms in (4, 2))
    elif node.k < _LONG_K and columns > FEW and node.row_bytes % CHUNK and not bulk:  # one warp is left to gather
        yield from (PipelineShape(4, columns, 1, 2, stages, 3) for stages in depths)
    else:
        for groups, span in (*_tall_items(node, columns, bulk=bulk), (2, long_span(node))):
            yield from (PipelineShape(groups, columns, span, 4, stages, 2) for stages in depths)
        yield from (PipelineShape(2, columns, 1, 4, stages, pieces) for pieces in (3, 2) for stages in depths)


def _staggered(node: SizedNode, columns: int) -> list[PipelineShape]:
    """Warpgroups that take turns fill each other's pauses. A deeper ring would only hold up the activations."""
    span, size, drifts = long_span(node), slice_bytes(node), node.row_bytes % CHUNK > 0
    shape = partial(PipelineShape, columns=columns, span=span, piece_atoms=4, piece_stages=3, staggered=True)
    if columns > _NARROW:
        if size > FOUR_BITS or drifts:
            return []
        return [shape(groups=3, span=1, stages=6, piece_atoms=atoms, piece_stages=2) for atoms in (4, 2)]
    if columns > FEW and drifts and FOUR_BITS < size < EIGHT_BITS and node.k < _LONG_K:
        return [shape(groups=4, span=1, stages=6)]
    if span == 1 or span * size > 2 * EIGHT_BITS:
        return []
    if columns > FEW and size <= FOUR_BITS:  # the most to decode and gather for a byte
        return [] if drifts else [shape(groups=4, stages=stages) for stages in (6, 5)]
    depths = (5, 4) if span * size <= 2 * FOUR_BITS else (4,)
    return [shape(groups=2, stages=stages) for stages in depths]


def _tall_items(node: SizedNode, columns: int, *, bulk: bool) -> list[tuple[int, int]]:
    """The warpgroups and span of a narrow item, where more than two warpgroups pay."""
    if columns <= FEW:
        return []
    if bulk and node.row_bytes % CHUNK:
        return [(4, 1)]
    return [(4, long_span(node))] * (node.k >= _LONG_K)
