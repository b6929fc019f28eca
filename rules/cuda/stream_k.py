"""How MMQ cuts an expert matmul into tiles, and how many of them can hold no token."""

TILE_WIDTHS = (8, 16, 24, 32, 40, 48, 64, 80, 96, 112, 128)


def tile_width(width: int) -> int:
    """The narrowest tile among those that need the fewest tiles, given enough shared memory for each."""
    return min(TILE_WIDTHS, key=lambda tile: -(-width // tile))


def least_empty_tile_share(width: int, top_k: int, n_experts: int, tile: int) -> float:
    """Every expert gets tiles for all `width` tokens. Its first token fills one; each further one needs `tile` more."""
    tiles, pairs = n_experts * -(-width // tile), width * top_k
    most_used = pairs if pairs <= n_experts else n_experts + (pairs - n_experts) // tile
    return max(1 - most_used / tiles, 0.0)


def least_empty_shard_share(width: int, top_k: int, shards: int) -> float:
    """A shard is a part of the experts. Each routed pair reaches one."""
    return max(1 - width * top_k / shards, 0.0)
