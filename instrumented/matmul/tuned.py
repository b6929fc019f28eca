"""The tuned policy: our fastest path for a shape."""

from moetrace.instrumented.contract import CHUNK, PRODUCT_COLUMNS
from moetrace.instrumented.matmul.checks import SizedNode
from moetrace.rules.cuda import grouped

_ACTIVATION_BYTES = 128 * 1024  # of shared memory that the grouped kernel can spare
_FEW_REPEATS = 0.8  # distinct experts per pair
_LONG_K = 4096
_FEW_BLOCKS = 1024  # about two waves of narrow tiles on a large GPU


def path(node: SizedNode) -> str:
    if not node.quantized:
        alone = node.width == 1 or (node.width <= 4 and node.load <= 1 / 8)
        return "mmvf" if node.fused or (alone and node.k <= _LONG_K) else "mmf"
    if node.fused or node.width == 1:
        return "mmvq"
    few_repeats = node.width <= grouped.MAX_WIDTH and node.distinct_experts > _FEW_REPEATS * node.pairs
    return "mmvq" if _groups_fit(node) or few_repeats else "mmq"


def variant(node: SizedNode) -> str:
    return "single" if node.width == 1 else "grouped" if _groups_fit(node) else "tokenwise"


def _groups_fit(node: SizedNode) -> bool:
    """Whether the grouped kernel has room for most experts' tokens in one lap."""
    room = max((columns for columns in (2, 4, 8) if 2 * node.k * columns <= _ACTIVATION_BYTES), default=0)
    if node.width <= grouped.MAX_WIDTH:
        return node.pairs <= grouped.MAX_PAIRS and node.high_load <= 1.25 * room
    return node.pairs <= grouped.MAX_PAIRS and node.high_load <= room and not likes_small_blocks(node)


def likes_small_blocks(node: SizedNode) -> bool:
    """Long rows off a chunk are slow to copy and decode. With few tokens, the mma.sync tiles hide that best."""
    return node.row_bytes % CHUNK > 0 and node.k >= _LONG_K and node.high_load <= PRODUCT_COLUMNS


def stream_k(node: SizedNode) -> bool:
    """It pays where a few long blocks would leave the last wave half empty."""
    return node.k >= 2048 and node.high_load <= 16 and node.distinct_experts * node.rows / 64 < _FEW_BLOCKS


def shared_tiles(node: SizedNode) -> bool:
    """Untiled, an expert is read once for every 16 of its tokens, and by the same blocks."""
    return node.load > 4 and (node.high_load > 16 or node.width > 32)
