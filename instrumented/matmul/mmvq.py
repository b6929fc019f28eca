"""The launches of MMVQ's five variants."""

from moetrace.instrumented.gpu import Gpu
from moetrace.instrumented.matmul.checks import SizedNode
from moetrace.instrumented.matmul.launches import WARP, Launch, Schedule, source
from moetrace.instrumented.matmul.layout import ceil_div, converted_inputs, slices, strips
from moetrace.instrumented.matmul.options import Options
from moetrace.instrumented.matmul.stream_shape import StreamShape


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
    defines = {"FUSED": node.fused, "CP_ASYNC": options.cp_async, "TEAM": shape.team, "STAGES": shape.stages}
    numbers = (shape.columns, shape.group.bit_length() - 1) if variant == "grouped" else ()
    block = (WARP, shape.team, shape.teams)
    main = Launch(source(f"mmvq_{variant}", node, **defines), grid, block, shape.shared_bytes(node), numbers)
    if shape.columns:
        return Schedule((main,), {})
    return Schedule((quantizer(node), main), converted_inputs(node, node.inputs))


def quantizer(node: SizedNode) -> Launch:
    return Launch(source("quantize", node), (node.inputs, 1, 1), (WARP, min(8, slices(node)), 1))


def _shares(blocks: int, matrices: int, most: int) -> int:
    """Into how many parts to cut each matrix, so that there are up to `blocks` in all."""
    return max(1, min(most, blocks // matrices))
