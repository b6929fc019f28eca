"""The helper launch of the tiled kernels: it lists the column tiles and converts the activations."""

from moetrace.instrumented.contract import HELD_SLICES, SMALL_BLOCK_WARPS, WARP
from moetrace.instrumented.matmul.checks import SizedNode
from moetrace.instrumented.matmul.launches import Launch, source
from moetrace.instrumented.matmul.layout import ceil_div, converted_inputs, has_half_tail, slices, strips
from moetrace.rules.errors import MoetraceError

_RUN = 1024  # pairs that one block puts into their tiles
_MOST_LISTERS = 64
_ENOUGH_BLOCKS = 128
_MOST_ITEMS = 2**31 - 1  # the kernels number them in an int


class TileListing:
    """Tiles hold `columns` pairs, and every expert gets at least `min_tiles`."""

    def __init__(self, node: SizedNode, columns: int, min_tiles: int = 0) -> None:
        self._node, self._columns, self._min_tiles = node, columns, min_tiles
        if self.most_tiles(node.n_experts) * strips(node) > _MOST_ITEMS:
            raise MoetraceError(
                f"{node.n_experts} experts of {node.rows} rows make too many tiles at width {node.width}"
            )

    def most_tiles(self, experts: int) -> int:
        """Of so many experts, whatever the routing."""
        pairs = self._node.pairs
        return max(experts * self._min_tiles, min(experts, pairs)) + pairs // self._columns

    def launch(self, **slot_switches: int) -> Launch:
        node, numbers = self._node, (self._columns, self._min_tiles)
        kernel, grid = source("quantize_sort", node, **slot_switches), (node.n_experts + node.inputs, 1, 1)
        return Launch(kernel, grid, (WARP, SMALL_BLOCK_WARPS, 1), 4 * node.n_experts, numbers, takes_tiles=True)

    def launch_for_wgmma(self) -> Launch:
        """With many short rows a block converts several, so that more loads are under way."""
        node, held = self._node, HELD_SLICES * SMALL_BLOCK_WARPS
        rows = max((n for n in (2, 4, 8) if n * slices(node) <= held and node.inputs >= n * _ENOUGH_BLOCKS), default=1)
        listers, block = min(_MOST_LISTERS, ceil_div(node.pairs, _RUN)), (WARP, SMALL_BLOCK_WARPS // rows, rows)
        kernel = source("quantize_bin", node, COLUMNS=self._columns, ROW_WARPS=block[1], HALF_TAIL=has_half_tail(node))
        grid = (listers + ceil_div(node.inputs, rows), 1, 1)
        bins_bytes = 16 * (node.n_experts + WARP)
        return Launch(kernel, grid, block, bins_bytes, (listers, self._min_tiles), takes_tiles=True)

    def scratch(self) -> dict[str, int]:
        node, tiles = self._node, self.most_tiles(self._node.n_experts)
        return {
            "before": 8 * (node.n_experts + 1),
            "tiles": 8 * tiles,
            "pairs": 4 * tiles * self._columns,
            "claims": 4 * node.n_experts,
            **converted_inputs(node, node.inputs),
        }
