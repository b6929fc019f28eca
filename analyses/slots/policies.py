"""Replacement policies. Each replays the lookups of every layer at many cache sizes in one pass.

A lane is one layer's cache, and a turn is one step of a lane. The lookups come with columns `lane`, `turn` and
`expert`, all numbered from 0 without gaps, in the order they ran; the longest lane is lane 0. A policy returns, for
each lookup and size, whether it hit.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

Hits = NDArray[np.bool_]
Numbers = NDArray[np.int64]

_STAMP_BITS = 32
_NEVER = 1 << 62


def lru(lookups: pl.DataFrame, sizes: Numbers, half_life: int) -> Hits:
    """The legacy path. Nothing is protected, so a lookup hits if fewer other experts than slots came in between."""
    stacks: list[list[int]] = [[] for _ in range(lookups["lane"].n_unique())]
    depths = []
    for lane, expert in zip(lookups["lane"].to_list(), lookups["expert"].to_list(), strict=True):
        stack = stacks[lane]
        try:
            depth = stack.index(expert)
            del stack[depth]
        except ValueError:
            depth = _NEVER
        stack.insert(0, expert)
        depths.append(depth)
    return np.array(depths)[:, None] < sizes


def decayed_lfu(lookups: pl.DataFrame, sizes: Numbers, half_life: int) -> Hits:
    """The grouped path. The least used goes, then the least recent. Counts survive eviction and halve each epoch."""
    return _keep_worthiest(lookups, sizes, pl.int_range(pl.len()), half_life)


def protected_lru(lookups: pl.DataFrame, sizes: Numbers, half_life: int) -> Hits:
    """The grouped path under GGML_CUDA_MOE_FREQUENCY=0."""
    return _keep_worthiest(lookups, sizes, pl.int_range(pl.len()))


def optimal(lookups: pl.DataFrame, sizes: Numbers, half_life: int) -> Hits:
    """Belady's rule: the expert whose next use is furthest goes. Every miss is admitted, as in the real caches."""
    next_use = pl.col("turn").shift(-1).over("lane", "expert").fill_null(_NEVER)
    return _keep_worthiest(lookups, sizes, -next_use)


def fixed(lookups: pl.DataFrame, sizes: Numbers, half_life: int) -> Hits:
    """The most used experts, loaded beforehand and never replaced. `rank` is the place of a lookup's among them."""
    return lookups["rank"].to_numpy()[:, None] < sizes


def _keep_worthiest(lookups: pl.DataFrame, sizes: Numbers, worth: pl.Expr, half_life: int | None = None) -> Hits:
    """After each turn a lane holds that turn's experts and, of the others it held, the worthiest that fit.

    `worth` is what a lookup leaves its expert worth. With `half_life`, the decayed use count ranks above it.
    """
    lanes, experts = (lookups[name].n_unique() for name in ("lane", "expert"))
    by_turn = lookups.select("turn", cell=pl.col("lane") * experts + pl.col("expert"), worth=worth)
    by_turn = by_turn.with_row_index().sort("turn", maintain_order=True)
    cells, worths, rows = (by_turn[name].to_numpy() for name in ("cell", "worth", "index"))
    bounds = [0, *by_turn["turn"].rle().struct["len"].cum_sum()]

    resident = np.zeros((lanes * experts, len(sizes)), dtype=np.bool_)
    values, counts = np.zeros((2, lanes * experts), dtype=np.int64)
    first_cells = np.arange(lanes)[:, None] * experts
    limits = np.minimum(sizes, experts).astype(np.int32)
    hits = np.empty((len(cells), len(sizes)), dtype=np.bool_)
    for turn, (start, end) in enumerate(pairwise(bounds)):
        used = cells[start:end]
        hits[rows[start:end]] = resident[used]
        resident[used] = True
        values[used] = worths[start:end]
        running = used.max() // experts + 1
        rank = -values[: running * experts]
        if half_life:
            if turn % half_life == 0:
                counts >>= 1
            counts[used] += 1
            rank -= counts[: running * experts] << _STAMP_BITS
        rank[used] = -_NEVER
        order = rank.reshape(running, experts).argsort() + first_cells[:running]
        held = resident.take(order, axis=0)
        resident[order] = held & (held.cumsum(axis=1, dtype=np.int32) <= limits)
    return hits


POLICIES: dict[str, Callable[[pl.DataFrame, Numbers, int], Hits]] = {
    "lru": lru,
    "lfu": decayed_lfu,
    "protected-lru": protected_lru,
    "optimal": optimal,
    "fixed": fixed,
}
