"""The helper launch that MMQ and tiled MMF share: it lists the column tiles and converts the activations."""

from moetrace.instrumented.matmul.checks import SizedNode
from moetrace.instrumented.matmul.launches import WARP, Launch, source
from moetrace.instrumented.matmul.layout import converted_inputs


class TileListing:
    """Tiles hold `columns` pairs, and every expert gets at least `min_tiles`."""

    def __init__(self, node: SizedNode, columns: int, min_tiles: int = 0) -> None:
        self._node, self._columns, self._min_tiles = node, columns, min_tiles

    def most_tiles(self, experts: int) -> int:
        """Of so many experts, whatever the routing."""
        pairs = self._node.pairs
        return max(experts * self._min_tiles, min(experts, pairs)) + pairs // self._columns

    def launch(self, **slot_switches: int) -> Launch:
        node, numbers = self._node, (self._columns, self._min_tiles)
        kernel, grid = source("quantize_sort", node, **slot_switches), (node.n_experts + node.inputs, 1, 1)
        return Launch(kernel, grid, (WARP, 8, 1), 4 * node.n_experts, numbers, takes_tiles=True)

    def scratch(self) -> dict[str, int]:
        node, tiles = self._node, self.most_tiles(self._node.n_experts)
        lists = {"before": 8 * (node.n_experts + 1), "tiles": 8 * tiles, "pairs": 4 * tiles * self._columns}
        return lists | converted_inputs(node, node.inputs)
