"""How MMQ cuts an expert matmul into tiles, and how many of them can hold no token."""

TILE_WIDTHS = (8, 16, 24, 32, 40, 48, 64, 80, 96, 112, 128)


def tile_width(width: int) -> int:
    """The narrowest tile among those that need the fewest tiles, given enough shared memory for each."""
    return min(TILE_WIDTHS, key=lambda tile: -(-width // tile))


def packed_tile_width(pairs: int, n_experts: int) -> int:
    """Upstream after b10547 sizes a tile for the average tokens of an expert."""
    return tile_width(-(-pairs // n_experts))


def least_empty_tile_share(width: int, top_k: int, n_experts: int, tile: int, *, packed: bool = False) -> float:
    """An expert's first token fills a tile; each further tile needs `tile` more.

    Every expert gets tiles for all `width` tokens, unless they are `packed`: enough for all pairs, and one more each.
    """
    pairs = width * top_k
    tiles = -(-pairs // tile) + n_experts if packed else n_experts * -(-width // tile)
    most_used = pairs if pairs <= n_experts else n_experts + (pairs - n_experts) // tile
    return max(1 - most_used / tiles, 0.0)


def least_empty_shard_share(width: int, top_k: int, shards: int) -> float:
    """A shard is a part of the experts. Each routed pair reaches one."""
    return max(1 - width * top_k / shards, 0.0)
