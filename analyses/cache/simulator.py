"""Hit rate, uploads and GPU memory against slots, from a routing trace. It shares no code with the GPU cache."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import polars as pl

from moetrace.analyses.cache.policies import POLICIES

SCHEMA = pl.Schema(
    {"policy": pl.String()}
    | dict.fromkeys(("slots", "lookups", "hits", "misses"), pl.Int64())
    | {"hit_rate": pl.Float64(), "overflows": pl.Int64(), "misses_per_step": pl.Float64()}
    | {"upload_bytes": pl.Int64(), "upload_bytes_per_step": pl.Float64(), "gpu_bytes": pl.Int64()}
)
# The grouped path is planned before routing is known, so it needs a slot for every route, duplicates included.
_GROUPED_POLICIES = ("lfu", "protected-lru")
_TURN = ("request", "step", "layer")


def usual_sizes(routes: pl.DataFrame) -> list[int]:
    """From what the narrowest step needs up to every expert that a layer used, in steps of about a half."""
    fewest = routes.group_by(_TURN).agg(pl.col("expert").n_unique()).select(pl.min("expert")).item()
    most = routes.group_by("layer").agg(pl.col("expert").n_unique()).select(pl.max("expert")).item()
    most = max(most, routes.group_by(_TURN).len().select(pl.col("len").quantile(0.5, "higher").cast(pl.Int64)).item())
    ladder = (base << power for power in range(most.bit_length()) for base in (2, 3))
    return sorted({fewest, most, *(size for size in ladder if fewest < size < most)})


def simulate(
    routes: pl.DataFrame, sizes: Sequence[int], policies: Sequence[str], half_life: int, cold_start: bool
) -> pl.DataFrame:
    """One row per policy and size. `routes` is as `parsers.routing` gives it."""
    lookups = (
        routes.with_columns(routes=pl.len().over(_TURN), bytes=pl.col("bytes").max().over("layer"))
        .unique([*_TURN, "expert"], keep="first", maintain_order=True)
        .with_columns(distinct=pl.len().over(_TURN))
    )
    lane = ["layer", "request"] if cold_start else ["layer"]
    rows = [row for policy in policies for row in _replay(lookups, policy, sorted(set(sizes)), half_life, lane)]
    steps = routes.select("request", "step").n_unique()
    sized = lookups["bytes"].null_count() == 0
    slot_bytes = lookups.unique("layer")["bytes"].sum() if sized else None
    misses = lookups.height - pl.col("hits")
    upload_bytes = lookups["bytes"].sum() - pl.col("hit_bytes") if sized else pl.lit(None, pl.Int64)
    return (
        pl.DataFrame(rows, schema=["policy", "slots", "hits", "hit_bytes", "overflows"], orient="row")
        .with_columns(
            lookups=lookups.height,
            misses=misses,
            hit_rate=pl.col("hits") / lookups.height,
            misses_per_step=misses / steps,
            upload_bytes=upload_bytes,
            upload_bytes_per_step=upload_bytes / steps,
            gpu_bytes=pl.col("slots") * pl.lit(slot_bytes, pl.Int64),
        )
        .select(SCHEMA.names())
        .cast(SCHEMA)
    )


def _replay(
    lookups: pl.DataFrame, policy: str, sizes: list[int], half_life: int, lane: list[str]
) -> Iterator[tuple[str, int, int, int, int]]:
    """A step that needs more slots than there are bypasses the cache. Sizes that bypass the same steps run together."""
    need = "routes" if policy in _GROUPED_POLICIES else "distinct"
    needs = lookups[need].unique().sort().to_list()
    for _, alike in groupby(sizes, key=lambda size: bisect_right(needs, size)):
        together = list(alike)
        fits = pl.col(need) <= together[0]
        overflows = lookups.filter(~fits).select(_TURN).n_unique()
        cached = _numbered(lookups.filter(fits), lane)
        if cached.is_empty():
            yield from ((policy, size, 0, 0, overflows) for size in together)
            continue
        hits = POLICIES[policy](cached, np.array(together), half_life)
        sizes_in_bytes = cached["bytes"].fill_null(0).to_numpy()
        for size, hit in zip(together, hits.T, strict=True):
            yield policy, size, int(hit.sum()), int(sizes_in_bytes[hit].sum()), overflows


def _numbered(lookups: pl.DataFrame, lane: list[str]) -> pl.DataFrame:
    turn = pl.struct("request", "step").rle_id().over(lane).cast(pl.Int64)
    lookups = lookups.with_columns(turn=turn, expert=pl.col("expert").rank("dense").over(lane).cast(pl.Int64) - 1)
    lanes = lookups.group_by(lane).agg(turns=pl.max("turn")).sort("turns", descending=True).with_row_index("lane")
    return lookups.join(lanes, on=lane, nulls_equal=True, maintain_order="left").cast({"lane": pl.Int64})
