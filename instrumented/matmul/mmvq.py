"""The launches of MMVQ's five variants."""

from dataclasses import dataclass, replace

from moetrace.instrumented.gpu import Gpu
from moetrace.instrumented.matmul.checks import SizedNode
from moetrace.instrumented.matmul.launches import WARP, Launch, Schedule, source
from moetrace.instrumented.matmul.layout import aligned, ceil_div, converted_inputs, slices, strip_bytes, strips
from moetrace.instrumented.matmul.options import Options
from moetrace.rules.errors import MoetraceError

RESIDENT_WARPS = 16  # on a multiprocessor, at the 128 registers that the launch bounds allow
_STATIC_BYTES = 4096 + 1024  # the grouped kernel's tables, and what the driver keeps of each block
_CONVERTS_ITSELF = ("single", "grouped")


@dataclass(frozen=True)
class Geometry:
    """A block is `teams` of `team` warps, each with a ring of `stages` slices. `resident` blocks share an SM."""

    team: int
    teams: int
    stages: int
    resident: int
    columns: int = 1
    whole: int = 4


def schedule(node: SizedNode, variant: str, options: Options, gpu: Gpu, shape: Geometry | None = None) -> Schedule:
    shape = shape or geometry(node, variant, gpu)
    blocks = shape.resident * gpu.multiprocessors
    most_shares = ceil_div(strips(node), shape.teams)
    grid = {
        "single": (max(1, min(most_shares, blocks // node.top_k)), node.top_k, 1),
        "grouped": (min(blocks, node.pairs * most_shares), 1, 1),
        "moe": (max(1, min(strips(node), blocks // node.top_k)), node.top_k, 1),
        "tokenwise": (max(1, min(most_shares, blocks // node.pairs)), node.top_k, node.width),
        "generic": (most_shares, node.top_k, 1),
    }[variant]
    defines = {"FUSED": node.fused, "ALIGNED": aligned(node), "CP_ASYNC": options.cp_async, "STAGES": shape.stages}
    main = Launch(
        source(f"mmvq_{variant}", node, **defines),
        grid,
        (WARP, shape.team, shape.teams),
        shared_bytes(node, variant, shape),
        (shape.columns, shape.whole) if variant == "grouped" else (),
    )
    if variant in _CONVERTS_ITSELF:
        return Schedule((main,), {})
    return Schedule((quantizer(node), main), converted_inputs(node, node.inputs))


def quantizer(node: SizedNode) -> Launch:
    return Launch(source("quantize", node), (node.inputs, 1, 1), (WARP, min(8, slices(node)), 1))


def shared_bytes(node: SizedNode, variant: str, shape: Geometry) -> int:
    """As strip_stream.cuh and shared_columns.cuh divide it."""
    of_warp = shape.stages * strip_bytes(node) + 2 * 128 * ceil_div(shape.columns, 2)
    columns = 32 * slices(node) + shape.columns * (512 * slices(node) + 16)
    return shape.team * shape.teams * of_warp + (columns if variant in _CONVERTS_ITSELF else 0)


def fits(node: SizedNode, variant: str, shape: Geometry, gpu: Gpu) -> bool:
    return shape.resident * (shared_bytes(node, variant, shape) + _STATIC_BYTES) <= gpu.shared_bytes + 1024


def geometry(node: SizedNode, variant: str, gpu: Gpu) -> Geometry:
    team = max(size for size in (1, 2, 4) if slices(node) % size == 0)
    columns = min(node.width, 4) if variant == "grouped" else 1
    shape = Geometry(team, 8 // team, 2, 2, columns)
    if variant == "moe":
        team = max(1, min(team, RESIDENT_WARPS // node.width))
        shape = Geometry(team, node.width, 2, RESIDENT_WARPS // (team * node.width))
    while not fits(node, variant, shape, gpu):
        if shape.resident > 1:
            shape = replace(shape, resident=shape.resident - 1)
        elif shape.columns > 1:
            shape = replace(shape, columns=shape.columns - 1)
        elif shape.stages > 1:
            shape = replace(shape, stages=shape.stages - 1)
        else:
            raise MoetraceError(f"k = {node.k} is too long for {variant} in the shared memory of {gpu.name}; force mmq")
    return shape
