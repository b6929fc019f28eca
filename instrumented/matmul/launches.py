"""A kernel launch as data, and the structures that kernels take as arguments."""

import ctypes
from dataclasses import dataclass
from pathlib import Path

from moetrace.instrumented.contract import CHUNK, FULL_STEPS
from moetrace.instrumented.gpu import KernelSource
from moetrace.instrumented.matmul.checks import SizedNode
from moetrace.instrumented.matmul.layout import line_pitch, padded_k, slice_bytes

CUDA_FOLDER = Path(__file__).parent / "cuda"
TensorMap = ctypes.c_uint8 * 128


class Problem(ctypes.Structure):
    """As in problem.cuh."""

    _fields_ = (
        *((name, TensorMap) for name in ("weights_map", "gate_map")),
        *((name, ctypes.c_void_p) for name in ("weights", "gate", "x", "ids", "out", "bad_id", "halves", "scales")),
        *((name, ctypes.c_int) for name in ("n_experts", "width", "slots")),
        ("padding", ctypes.c_uint8 * 52),
    )


class TileList(ctypes.Structure):
    """As in tile_list.cuh."""

    _fields_ = tuple((name, ctypes.c_void_p) for name in ("before", "tiles", "pairs", "claims", "partials"))


@dataclass(frozen=True)
class Box:
    """What one bulk copy takes of the weights: `rows` lines of `line_bytes`. L2 reads `burst` bytes at a time."""

    line_bytes: int
    rows: int
    swizzled: bool = False
    burst: int = 256


@dataclass(frozen=True)
class Launch:
    """The kernel's arguments are the Problem, the TileList if it takes that, and `numbers`."""

    source: KernelSource
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int = 0
    numbers: tuple[int, ...] = ()
    takes_tiles: bool = False

    def arguments(self, problem: Problem, tiles: TileList) -> list[ctypes.Structure | ctypes.c_int]:
        return [problem, *([tiles] if self.takes_tiles else []), *map(ctypes.c_int, self.numbers)]


@dataclass(frozen=True)
class Schedule:
    """`scratch` gives the bytes behind the structures' pointers. `main` is the index of the launch that multiplies."""

    launches: tuple[Launch, ...]
    scratch: dict[str, int]
    main: int = -1
    box: Box | None = None


def structures(node: SizedNode, addresses: dict[str, int]) -> tuple[Problem, TileList]:
    pointers = {name: addresses.get(name) for name, kind, *_ in Problem._fields_ if kind is ctypes.c_void_p}
    tiles = TileList(*(addresses.get(name) for name, *_ in TileList._fields_))
    return Problem(**pointers, n_experts=node.n_experts, width=node.width, slots=node.top_k), tiles


def source(stem: str, node: SizedNode, path: str = "", /, **defines: int) -> KernelSource:
    """The kernel in cuda/`stem`.cu, for the node's type and sizes. Its name has `path` where the stem does not."""
    name = "_".join(filter(None, ("moetrace", path, stem, node.type, "fused" * bool(defines.get("FUSED")))))
    steps, span = defines.get("UNROLL", FULL_STEPS), defines.get("SPAN", 1)
    sizes = {
        **{"ROWS": node.rows, "K": node.k, "ROW_BYTES": node.row_bytes, "TOP_K": node.top_k},
        **{"SHARED_INPUT": node.ne11 == 1, "BFLOAT": node.type == "bf16", "UNROLL": steps, "SPAN": span, "BULK": False},
        "SLICE_BYTES": slice_bytes(node, steps),
        "LINE_PITCH": line_pitch(node, steps, span, bulk=bool(defines.get("BULK"))),
        "PADDED_CHUNKS": 2 * padded_k(node) // CHUNK,
        "PROBLEM_BYTES": ctypes.sizeof(Problem),
        "TILE_LIST_BYTES": ctypes.sizeof(TileList),
    }
    numbers = ((macro, int(value)) for macro, value in (sizes | defines).items())
    return KernelSource(CUDA_FOLDER / f"{stem}.cu", name, (("KERNEL_NAME", name), ("TYPE", node.type), *numbers))
