"""The launches for f16 and bf16 experts: MMVF, and MMF with and without tiles."""

from moetrace.instrumented.contract import SMALL_BLOCK_WARPS, WARP
from moetrace.instrumented.gpu import Gpu
from moetrace.instrumented.matmul.checks import SizedNode
from moetrace.instrumented.matmul.launches import Launch, Schedule, source
from moetrace.instrumented.matmul.layout import ceil_div, slices, strips
from moetrace.instrumented.matmul.options import Options
from moetrace.instrumented.matmul.tile_list import TileListing
from moetrace.instrumented.matmul.tiles import TileShape


def mmvf(node: SizedNode) -> Schedule:
    grid = (ceil_div(node.rows, SMALL_BLOCK_WARPS * (1 if node.fused else 2)), node.top_k, node.width)
    return Schedule((Launch(source("mmvf", node, FUSED=node.fused, UNROLL=4), grid, (WARP, SMALL_BLOCK_WARPS, 1)),), {})


def untiled(node: SizedNode, options: Options) -> Schedule:
    """With short rows a block takes two strips, or finding the slots would be too much of its work."""
    unroll, own_strips = (2, 2) if node.k < 1024 else (4, 1)
    unroll = options.unroll or unroll
    warps, columns = min(4, slices(node, unroll)), 8 if node.width <= 16 else 16
    defines = {"STRIPS": own_strips, "COLUMNS": columns, "UNROLL": unroll, "FUSED": False, "CP_ASYNC": False}
    kernel = source("mmf", node, **defines, **_slot_switches(node, options))
    grid = (ceil_div(strips(node), own_strips), min(node.pairs, node.n_experts), 1)
    return Schedule((Launch(kernel, grid, (WARP, warps, 1), 64 * own_strips * columns * warps),), {})


def tiled(node: SizedNode, options: Options, gpu: Gpu, shape: TileShape) -> Schedule:
    listing, kernel = TileListing(node, shape.columns), source("mmf_tiles", node, **shape.defines(node, options, gpu))
    grid = (listing.most_tiles(node.n_experts), shape.row_tiles(node), 1)
    main = Launch(kernel, grid, (WARP, shape.warps, 1), shape.shared_bytes(node), takes_tiles=True)
    return Schedule((listing.launch(**_slot_switches(node, options)), main), listing.scratch())


def _slot_switches(node: SizedNode, options: Options) -> dict[str, int]:
    return {"ALL_WARPS": options.all_warps, "TOP_K": node.top_k if options.fixed_top_k else 0}
