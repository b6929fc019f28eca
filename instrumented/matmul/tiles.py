"""The shape of the shared-memory tiles that MMQ and MMF multiply."""

from dataclasses import dataclass, replace

from moetrace.instrumented.gpu import Gpu
from moetrace.instrumented.matmul.checks import SizedNode
from moetrace.instrumented.matmul.layout import CHUNK, FULL_STEPS, aligned, ceil_div, strip_bytes, strips
from moetrace.instrumented.matmul.options import Options


@dataclass(frozen=True)
class TileShape:
    """`warps` x `strips` strips by `columns` pairs, through `stages` slices of `steps`. `resident` share an SM."""

    warps: int
    strips: int
    columns: int
    stages: int
    resident: int
    steps: int = FULL_STEPS

    def shared_bytes(self, node: SizedNode) -> int:
        """As tile.cuh divides it."""
        weights = self.warps * self.strips * strip_bytes(node, self.steps)
        return self.stages * (weights + self.columns * (4 * self.steps + 1) * CHUNK)

    def fits(self, node: SizedNode, gpu: Gpu) -> bool:
        static = 12 * self.columns + 256 + 1024  # with what the driver keeps of each block
        return self.resident * (self.shared_bytes(node) + static) <= gpu.shared_bytes + 1024

    def row_tiles(self, node: SizedNode) -> int:
        return ceil_div(strips(node), self.warps * self.strips)

    def defines(self, node: SizedNode, options: Options) -> dict[str, int]:
        return {
            "FUSED": False,
            "ALIGNED": aligned(node, self.steps),
            "CP_ASYNC": options.cp_async,
            "WARPS": self.warps,
            "STRIPS": self.strips,
            "COLUMNS": self.columns,
            "STAGES": self.stages,
            "MIN_BLOCKS": self.resident,
            "UNROLL": self.steps,
        }


def tile_shape(node: SizedNode, options: Options, gpu: Gpu) -> TileShape:
    load = node.pairs / node.n_experts
    columns = next((columns for columns in (8, 16, 32) if columns >= load + 2 * load**0.5), 64)
    shape = TileShape(4, 1 if columns < 32 else 2, columns, 2, 4, FULL_STEPS if node.quantized else options.unroll or 4)
    while not shape.fits(node, gpu):
        if shape.resident > 1:
            shape = replace(shape, resident=shape.resident - 1)
        elif shape.strips > 1:
            shape = replace(shape, strips=1)
        else:
            shape = replace(shape, columns=shape.columns // 2)
    return shape
