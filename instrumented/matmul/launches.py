"""A kernel launch as data, and the structures that kernels take as arguments."""

import ctypes
from dataclasses import dataclass
from pathlib import Path

from moetrace.instrumented.gpu import KernelSource
from moetrace.instrumented.matmul.checks import SizedNode

CUDA_FOLDER = Path(__file__).parent / "cuda"
WARP = 32


class Problem(ctypes.Structure):
    """As in problem.cuh."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("weights", "gate", "x", "ids", "out", "bad_id", "halves", "scales")),
        *((name, ctypes.c_int) for name in ("n_experts", "width", "slots")),
    )


class TileList(ctypes.Structure):
    """As in tile_list.cuh."""

    _fields_ = tuple((name, ctypes.c_void_p) for name in ("before", "tiles", "pairs", "partials"))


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


def structures(node: SizedNode, addresses: dict[str, int]) -> tuple[Problem, TileList]:
    pointers = {name: addresses.get(name) for name, kind, *_ in Problem._fields_ if kind is ctypes.c_void_p}
    tiles = TileList(*(addresses.get(name) for name, *_ in TileList._fields_))
    return Problem(**pointers, n_experts=node.n_experts, width=node.width, slots=node.top_k), tiles


def source(stem: str, node: SizedNode, **defines: int) -> KernelSource:
    """The kernel in cuda/`stem`.cu, for the node's type and sizes, at any width."""
    full_name = f"moetrace_{stem}_{node.type}" + "_fused" * bool(defines.get("FUSED"))
    macros: dict[str, int | str] = {"KERNEL_NAME": full_name, "TYPE": node.type, "BFLOAT": int(node.type == "bf16")}
    sizes = {"ROWS": node.rows, "K": node.k, "ROW_BYTES": node.row_bytes, "TOP_K": node.top_k}
    macros |= {macro: int(value) for macro, value in (sizes | {"SHARED_INPUT": node.ne11 == 1} | defines).items()}
    return KernelSource(CUDA_FOLDER / f"{stem}.cu", full_name, tuple(macros.items()))
