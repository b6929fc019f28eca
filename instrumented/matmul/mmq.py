"""MMQ's launches: its helpers, then for each shard the multiplication and, with stream-k, the fixup."""

from itertools import pairwise

from moetrace.instrumented.gpu import Gpu
from moetrace.instrumented.matmul.checks import SizedNode
from moetrace.instrumented.matmul.launches import WARP, Launch, Schedule, source
from moetrace.instrumented.matmul.layout import ceil_div, converted_inputs
from moetrace.instrumented.matmul.options import Options
from moetrace.instrumented.matmul.tiles import TileShape, tile_shape


def schedule(node: SizedNode, options: Options, gpu: Gpu, shape: TileShape | None = None) -> Schedule:
    shape = shape or tile_shape(node, options, gpu)
    min_tiles = 0 if options.skip_empty_tiles else ceil_div(node.width, shape.columns)

    def most_tiles(experts: int) -> int:
        return max(experts * min_tiles, min(experts, node.pairs)) + node.pairs // shape.columns

    helpers = source("quantize_sort", node, ALL_WARPS=True, TOP_K=0)
    grid, numbers = (node.n_experts + node.inputs, 1, 1), (shape.columns, min_tiles)
    launches = [Launch(helpers, grid, (WARP, 8, 1), 4 * node.n_experts, numbers, takes_tiles=True)]
    defines, block = shape.defines(node, options), (WARP, shape.warps, 1)
    multiply = source("mmq", node, **defines, STREAM_K=bool(options.stream_k))
    blocks = shape.resident * gpu.multiprocessors
    for first, end in shard_ranges(node.n_experts, options.shards):
        grid = (blocks, 1, 1) if options.stream_k else (most_tiles(end - first), shape.row_tiles(node), 1)
        shard = (first, end, int(options.skip_empty_shards))
        launches.append(Launch(multiply, grid, block, shape.shared_bytes(node), shard, takes_tiles=True))
        if options.stream_k:
            launches.append(Launch(source("mmq_fixup", node, **defines), grid, block, 0, shard, takes_tiles=True))

    tiles, tile_sums = most_tiles(node.n_experts), 16 * shape.warps * shape.strips * shape.columns
    scratch = {"before": 8 * (node.n_experts + 1), "tiles": 8 * tiles, "pairs": 4 * tiles * shape.columns}
    if options.stream_k:
        scratch["partials"] = 4 * blocks * tile_sums
    return Schedule(tuple(launches), scratch | converted_inputs(node, node.inputs), main=1)


def shard_ranges(n_experts: int, shards: int) -> list[tuple[int, int]]:
    """The first expert of each shard, and the first after it."""
    return list(pairwise(sorted({n_experts * shard // shards for shard in range(shards + 1)})))
