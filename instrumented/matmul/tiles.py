"""The shape of the shared-memory tiles that MMQ and MMF multiply."""

from dataclasses import dataclass, replace
from math import ceil

from moetrace.instrumented.contract import CHUNK, FULL_STEPS, WARP
from moetrace.instrumented.gpu import Gpu
from moetrace.instrumented.matmul.checks import SizedNode
from moetrace.instrumented.matmul.layout import ceil_div, strip_bytes, strips
from moetrace.instrumented.matmul.options import Options

_REGISTERS = 65536  # of a multiprocessor
_LONG_K = 4096


@dataclass(frozen=True)
class TileShape:
    """`warps` x `strips` strips by `columns` pairs, through `stages` slices of `steps`."""

    warps: int
    strips: int
    columns: int
    stages: int
    steps: int = FULL_STEPS

    def shared_bytes(self, node: SizedNode) -> int:
        """As tile.cuh divides it."""
        weights = self.warps * self.strips * strip_bytes(node, self.steps)
        return self.stages * (weights + self.columns * (4 * self.steps + 1) * CHUNK)

    def resident(self, node: SizedNode, gpu: Gpu) -> int:
        """The blocks that fit on a multiprocessor, if each thread is to have the registers that it needs."""
        static = 12 * self.columns + 256 + 1024  # with what the driver keeps of each block
        registers = self.strips * self.columns // 2 + (40 + 44 * self.strips if node.quantized else 72)
        by_memory = (gpu.shared_bytes + 1024) // (self.shared_bytes(node) + static)
        return min(by_memory, _REGISTERS // (WARP * self.warps * registers), 32 // self.warps)

    def row_tiles(self, node: SizedNode) -> int:
        return ceil_div(strips(node), self.warps * self.strips)

    def defines(self, node: SizedNode, options: Options, gpu: Gpu) -> dict[str, int]:
        return {
            "FUSED": False,
            "CP_ASYNC": options.cp_async,
            "WARPS": self.warps,
            "STRIPS": self.strips,
            "COLUMNS": self.columns,
            "STAGES": self.stages,
            "MIN_BLOCKS": self.resident(node, gpu),
            "UNROLL": self.steps,
            "SHARED_BYTES": self.shared_bytes(node),
        }


def tile_shape(node: SizedNode, options: Options, gpu: Gpu) -> TileShape:
    """As narrow as holds most experts' pairs. A wide tile is also tall, since each reads its activations anew."""
    columns = tile_columns(node)
    if node.quantized:
        shape = TileShape(4, 2 if columns > 16 else 1, columns, 2)
        shape = shape if shape.resident(node, gpu) > 1 else replace(shape, warps=8)
    else:
        shape = TileShape(8, 2 if columns > 64 else 1, columns, 2, options.unroll or 4)
        deeper = replace(shape, stages=3)
        shape = deeper if node.k >= _LONG_K and deeper.resident(node, gpu) else shape
    while not shape.resident(node, gpu):
        if shape.strips > 1:
            shape = replace(shape, strips=1)
        elif shape.warps > 4:
            shape = replace(shape, warps=4)
        else:
            shape = replace(shape, columns=shape.columns - 16)
    return shape


def tile_columns(node: SizedNode) -> int:
    widest = 80 if node.quantized else 144  # what the registers hold
    even_share = node.high_load / ceil(node.high_load / (1.05 * widest))
    return 8 if even_share <= 8 else min(widest, 16 * ceil(even_share / 16))
