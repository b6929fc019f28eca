"""The launches of MMVQ's five variants."""

from moetrace.instrumented.contract import SMALL_BLOCK_WARPS, WARP
from moetrace.instrumented.gpu import Gpu
from moetrace.instrumented.matmul.checks import SizedNode
from moetrace.instrumented.matmul.launches import Box, Launch, Schedule, source
from moetrace.instrumented.matmul.layout import ceil_div, converted_inputs, line_pitch, slices, strip_rows, strips
from moetrace.instrumented.matmul.options import Options
from moetrace.instrumented.matmul.stream_shape import LONG_RUN, StreamShape, run_length

_PREFETCH_BYTES = 64 * 1024  # of a block: what DRAM delivers between two kernels
_LONGEST_PREFETCHED_RUN = 512  # slices; beyond, the start is too small a part


def schedule(node: SizedNode, variant: str, options: Options, gpu: Gpu, shape: StreamShape) -> Schedule:
    most_shares = ceil_div(strips(node), shape.teams)
    wave = gpu.multiprocessors * shape.resident(node, gpu)
    grid = {
        "single": (_shares(gpu.multiprocessors, node.top_k, most_shares), node.top_k, 1),
        "grouped": (min(gpu.multiprocessors, node.pairs * most_shares), 1, 1),
        "moe": (_shares(wave, node.top_k, strips(node)), node.top_k, 1),
        "tokenwise": (_shares(wave, node.pairs, most_shares), node.top_k, node.width),
        "generic": (most_shares, node.top_k, 1),
    }[variant]
    run = run_length(node, variant, gpu)
    prefetches = bool(options.prefetch and shape.columns and run <= _LONGEST_PREFETCHED_RUN)
    defines = {"FUSED": node.fused, "CP_ASYNC": options.cp_async, "TEAM": shape.team, "STAGES": shape.stages}
    defines |= {"SPAN": shape.span, "BULK": shape.bulk, "PREFETCH_BYTES": _PREFETCH_BYTES * prefetches}
    defines["HOLDS_NEXT"] = prefetches and shape.resident(node, gpu) > 1
    defines["READ_ONCE"] = shape.span > 1 and shape.team * shape.span >= slices(node)
    burst = 256 if run > LONG_RUN else 128
    box = Box(line_pitch(node, span=shape.span, bulk=True), strip_rows(node), burst=burst) if shape.bulk else None
    numbers = (shape.columns, shape.group.bit_length() - 1) if variant == "grouped" else ()
    block = (WARP, shape.team, shape.teams)
    main = Launch(source(f"mmvq_{variant}", node, **defines), grid, block, shape.shared_bytes(node), numbers)
    if shape.columns:
        return Schedule((main,), {}, box=box)
    return Schedule((quantizer(node), main), converted_inputs(node, node.inputs), box=box)


def quantizer(node: SizedNode) -> Launch:
    return Launch(source("quantize", node), (node.inputs, 1, 1), (WARP, min(SMALL_BLOCK_WARPS, slices(node)), 1))


def _shares(blocks: int, matrices: int, most: int) -> int:
    """Into how many parts to cut each matrix, so that there are up to `blocks` in all."""
    return max(1, min(most, blocks // matrices))
