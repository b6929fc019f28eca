"""MMQ's launches: its helpers, then for each shard the multiplication and, with stream-k, the fixup."""

from itertools import pairwise

from moetrace.instrumented.contract import WARP
from moetrace.instrumented.gpu import Gpu
from moetrace.instrumented.matmul.checks import SizedNode
from moetrace.instrumented.matmul.launches import Launch, Schedule, source
from moetrace.instrumented.matmul.layout import ceil_div
from moetrace.instrumented.matmul.options import Options
from moetrace.instrumented.matmul.tile_list import TileListing
from moetrace.instrumented.matmul.tiles import TileShape


def schedule(node: SizedNode, options: Options, gpu: Gpu, shape: TileShape) -> Schedule:
    min_tiles = 0 if options.skip_empty_tiles else ceil_div(node.width, shape.columns)
    listing = TileListing(node, shape.columns, min_tiles)
    launches, scratch = [listing.launch(ALL_WARPS=True)], listing.scratch()
    defines, block = shape.defines(node, options, gpu), (WARP, shape.warps, 1)
    multiply = source("mmq", node, **defines, STREAM_K=bool(options.stream_k))
    blocks = shape.resident(node, gpu) * gpu.multiprocessors
    for first, end in shard_ranges(node.n_experts, options.shards):
        grid = (blocks, 1, 1) if options.stream_k else (listing.most_tiles(end - first), shape.row_tiles(node), 1)
        shard = (first, end, int(options.skip_empty_shards))
        launches.append(Launch(multiply, grid, block, shape.shared_bytes(node), shard, takes_tiles=True))
        if options.stream_k:
            launches.append(Launch(source("mmq_fixup", node, **defines), grid, block, 0, shard, takes_tiles=True))
    if options.stream_k:
        scratch["partials"] = 4 * blocks * 16 * shape.warps * shape.strips * shape.columns
    return Schedule(tuple(launches), scratch, main=1)


def shard_ranges(n_experts: int, shards: int) -> list[tuple[int, int]]:
    """The first expert of each shard, and the first after it."""
    return list(pairwise(sorted({n_experts * shard // shards for shard in range(shards + 1)})))
