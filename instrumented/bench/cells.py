"""What is timed: a shape at one type and width."""

import re
from dataclasses import dataclass

from moetrace.instrumented.matmul.checks import SizedNode, checked
from moetrace.rules.cuda.node import Node
from moetrace.rules.errors import MoetraceError

SHAPES = {
    "qwen3-30b-up": "2048x768x128x8",
    "qwen3-30b-down": "768x2048x128x8-down",
    "mixtral-up": "4096x14336x8x2",
    "deepseek-v3-up": "7168x2048x256x8",
}
_SIZES = re.compile("x".join(["([0-9]{1,9})"] * 4) + "(-down)?")


@dataclass(frozen=True)
class Cell:
    shape: str
    node: SizedNode
    routing: str = "uniform"

    @property
    def name(self) -> str:
        routing = "" if self.routing == "uniform" else f" {self.routing}"
        return f"{self.shape} {self.node.type} width {self.node.width}{routing}"


def make_cell(shape: str, type_name: str, width: int, routing: str = "uniform") -> Cell:
    """`shape` is a name, or KxROWSxEXPERTSxTOP_K with `-down` if each slot has its own input."""
    sizes = _SIZES.fullmatch(SHAPES.get(shape, shape))
    if sizes is None:
        raise MoetraceError(f"unknown shape {shape!r}: give KxROWSxEXPERTSxTOP_K[-down] or one of {', '.join(SHAPES)}")
    k, rows, n_experts, top_k = map(int, sizes.groups()[:4])
    node = checked(Node(type_name, width, top_k, n_experts, top_k if sizes[5] else 1, rows, k))
    if top_k > n_experts:
        raise MoetraceError(f"shape {shape}: a token cannot use {top_k} of {n_experts} experts")
    return Cell(shape, node, routing)
