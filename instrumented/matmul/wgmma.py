"""The launches of MMQ and tiled MMF on Hopper: the helper, then one wgmma kernel for each shard."""

from moetrace.instrumented.contract import GROUP_ROWS, GROUP_WARPS, WARP
from moetrace.instrumented.gpu import Gpu
from moetrace.instrumented.matmul.checks import SizedNode
from moetrace.instrumented.matmul.launches import Box, Launch, Schedule, source
from moetrace.instrumented.matmul.layout import ceil_div, has_half_tail, slices
from moetrace.instrumented.matmul.mmq import shard_ranges
from moetrace.instrumented.matmul.options import Options
from moetrace.instrumented.matmul.pipeline_shape import FEW, PipelineShape, slice_steps
from moetrace.instrumented.matmul.tile_list import TileListing

# What a block prefetches while the helper runs: items, and bytes of each.
_OF_LONG_ITEMS, _OF_SHORT_ITEMS = (1, 96 * 1024), (3, 52 * 1024)
_BUSY = 2  # pairs per expert, from which nearly all experts have a tile


def schedule(node: SizedNode, options: Options, gpu: Gpu, shape: PipelineShape) -> Schedule:
    path, shards = ("mmq", options.shards) if node.quantized else ("mmf", 1)
    min_tiles = ceil_div(node.width, shape.columns) if node.quantized and not options.skip_empty_tiles else 0
    listing = TileListing(node, shape.columns, min_tiles)
    kernel = source("wgmma", node, path, **_defines(node, options, shape))
    grid, block = (gpu.multiprocessors, 1, 1), (WARP, GROUP_WARPS, shape.groups + 1)
    launches = [
        Launch(kernel, grid, block, shape.shared_bytes(node), (*experts, options.skip_empty_shards), takes_tiles=True)
        for experts in shard_ranges(node.n_experts, shards)
    ]
    burst = 128 if node.quantized and shape.span == 1 else 256
    box = Box(shape.pitch(node), GROUP_ROWS, swizzled=not node.quantized, burst=burst) if shape.bulk else None
    return Schedule((listing.launch_for_wgmma(), *launches), listing.scratch(), main=1, box=box)


def _defines(node: SizedNode, options: Options, shape: PipelineShape) -> dict[str, int]:
    prefetches = options.prefetch and node.quantized and node.load >= _BUSY and node.high_load <= shape.columns
    short = node.quantized and shape.span == slices(node) and shape.columns <= FEW
    items, of_each = _OF_SHORT_ITEMS if short else _OF_LONG_ITEMS
    return {name.upper(): value for name, value in vars(shape).items()} | {
        "SHARED_BYTES": shape.shared_bytes(node),
        "ITEM_STAGES": shape.item_stages(node),
        "UNROLL": slice_steps(node),
        "PREFETCH_ITEMS": items,
        "PREFETCH_BYTES": of_each if prefetches else 0,
        "READ_ONCE": short,
        "HALF_TAIL": has_half_tail(node),
        "FUSED": False,
        "CP_ASYNC": True,
    }
