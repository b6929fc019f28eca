"""The types and sizes that the kernels take."""

from dataclasses import dataclass
from math import sqrt
from numbers import Integral
from typing import Any, cast

import numpy as np
import numpy.typing as npt

from moetrace.rules import ggml_types
from moetrace.rules.cuda.node import Node
from moetrace.rules.errors import MoetraceError

TYPES = ("q4_K", "q5_K", "q6_K", "q4_0", "q8_0", "iq4_nl", "q3_K", "q5_0", "iq4_xs", "mxfp4", "f16", "bf16")

# Beyond these, a grid dimension or a 32-bit index would overflow.
_MOST = {"n_experts": 4096, "rows": 2**18, "k": 2**18, "width": 2**15, "top_k": 1024, "width x top_k": 2**20}


@dataclass(frozen=True)
class SizedNode(Node):
    """A node of which every size is known."""

    n_experts: int = 0
    rows: int = 0
    k: int = 0

    @property
    def row_bytes(self) -> int:
        return ggml_types.TYPES[self.type].matrix_bytes(1, self.k)

    @property
    def inputs(self) -> int:
        return self.width * self.ne11

    @property
    def operations(self) -> int:
        return 2 * self.pairs * self.rows * self.k

    @property
    def load(self) -> float:
        """The mean number of pairs that choose one expert."""
        return self.pairs / self.n_experts

    @property
    def high_load(self) -> float:
        """A number of pairs that few experts exceed under uniform routing: two standard deviations above the mean."""
        return min(self.width, self.load + 2 * sqrt(self.load))

    @property
    def distinct_experts(self) -> float:
        """Expected under uniform routing."""
        return self.n_experts * (1 - max(0, 1 - self.top_k / self.n_experts) ** self.width)


def checked(node: Node) -> SizedNode:
    check_weights(node.type, node.n_experts, node.rows, node.k)
    _check_size("width", node.width)
    _check_size("top_k", node.top_k)
    _check_size("width x top_k", node.pairs)
    if node.ne11 not in (1, node.top_k):
        raise MoetraceError(f"a token has 1 input, or one for each of its {node.top_k} slots, not {node.ne11}")
    return SizedNode(**vars(node))


def check_weights(type_name: str, n_experts: int | None, rows: int | None, k: int | None) -> None:
    if type_name not in TYPES:
        raise MoetraceError(f"no kernel for type {type_name!r}; there are {', '.join(TYPES)}")
    for name, size in (("n_experts", n_experts), ("rows", rows), ("k", k)):
        _check_size(name, size)
    multiple = max(ggml_types.TYPES[type_name].block_size, 8)
    if cast(int, k) % multiple:
        raise MoetraceError(f"{type_name} needs k to be a multiple of {multiple}, not {k}")


def _check_size(name: str, size: object) -> None:
    if not isinstance(size, Integral) or not 1 <= int(size) <= _MOST[name]:
        raise MoetraceError(f"{name} must be a whole number between 1 and {_MOST[name]}, not {size}")


def check_host_ids(ids: npt.NDArray[Any], n_experts: int) -> None:
    if ids.ndim != 2 or ids.dtype.kind not in "iu":
        raise MoetraceError(f"ids must be integers [width, top_k], not {ids.dtype} {list(ids.shape)}")
    for token, slot in np.argwhere((ids < 0) | (ids >= n_experts))[:1]:
        raise MoetraceError(f"ids[{token}, {slot}] is {ids[token, slot]}, and the experts are 0 to {n_experts - 1}")
