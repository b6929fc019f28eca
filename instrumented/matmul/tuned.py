"""The tuned policy: our fastest path for a shape."""

from moetrace.instrumented.matmul.checks import SizedNode
from moetrace.rules import grouped
from moetrace.rules.producers import LUCEBOX


def path(node: SizedNode) -> str:
    if node.quantized:
        return "mmvq" if node.fused or node.width <= grouped.MAX_WIDTH else "mmq"
    return "mmvf" if node.fused else "mmf"


def variant(node: SizedNode) -> str:
    if node.width == 1:
        return "single"
    return "grouped" if node.type in grouped.type_bits(LUCEBOX) and node.pairs <= grouped.MAX_PAIRS else "tokenwise"


def stream_k(node: SizedNode) -> bool:
    return False


def shared_tiles(node: SizedNode) -> bool:
    return node.pairs > 4 * node.n_experts
