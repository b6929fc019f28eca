"""The launches for f16 and bf16 experts: MMVF, and MMF with and without tiles."""

from dataclasses import dataclass

from moetrace.instrumented.gpu import Gpu
from moetrace.instrumented.matmul.checks import SizedNode
from moetrace.instrumented.matmul.launches import WARP, Launch, Schedule, source
from moetrace.instrumented.matmul.layout import aligned, ceil_div, converted_inputs, slices, strips
from moetrace.instrumented.matmul.mmvq import quantizer
from moetrace.instrumented.matmul.options import Options
from moetrace.instrumented.matmul.tiles import TileShape, tile_shape


@dataclass(frozen=True)
class Geometry:
    """A block's `warps` share K, for `strips` strips by `columns` pairs."""

    warps: int
    strips: int
    columns: int
    unroll: int


def mmvf(node: SizedNode, warps: int = 4, unroll: int = 4) -> Schedule:
    grid = (ceil_div(node.rows, warps * (1 if node.fused else 2)), node.top_k, node.width)
    return Schedule((Launch(source("mmvf", node, FUSED=node.fused, UNROLL=unroll), grid, (WARP, warps, 1)),), {})


def mmf(node: SizedNode, options: Options, gpu: Gpu) -> Schedule:
    if options.shared_tiles:
        return tiled(node, options, tile_shape(node, options, gpu))
    return untiled(node, options, geometry(node, options))


def geometry(node: SizedNode, options: Options) -> Geometry:
    unroll = options.unroll or 4
    return Geometry(min(4, slices(node, unroll)), 1, 8 if node.pairs <= 4 * node.n_experts else 16, unroll)


def untiled(node: SizedNode, options: Options, shape: Geometry) -> Schedule:
    defines = {"STRIPS": shape.strips, "COLUMNS": shape.columns, "UNROLL": shape.unroll, "CP_ASYNC": False}
    kernel = source("mmf", node, FUSED=False, ALIGNED=aligned(node, shape.unroll), **defines, **_slots(node, options))
    grid = (ceil_div(strips(node), shape.strips), min(node.pairs, node.n_experts), 1)
    return Schedule(
        (Launch(kernel, grid, (WARP, shape.warps, 1), 64 * shape.strips * shape.columns * shape.warps),), {}
    )


def tiled(node: SizedNode, options: Options, shape: TileShape) -> Schedule:
    kernel = source("mmf_tiles", node, **shape.defines(node, options), **_slots(node, options))
    grid = (ceil_div(node.pairs, node.n_experts * shape.columns), shape.row_tiles(node), node.n_experts)
    main = Launch(kernel, grid, (WARP, shape.warps, 1), shape.shared_bytes(node))
    return Schedule((quantizer(node), main), converted_inputs(node, node.inputs))


def _slots(node: SizedNode, options: Options) -> dict[str, int]:
    return {"ALL_WARPS": options.all_warps, "TOP_K": node.top_k if options.fixed_top_k else 0}
