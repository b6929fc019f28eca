"""The cache simulator as a function."""

import os
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from moetrace.analyses.cache.policies import POLICIES
from moetrace.analyses.cache.simulator import simulate, usual_sizes
from moetrace.parsers.routing import read_routing, tidy_routing
from moetrace.rules.errors import MoetraceError
from moetrace.rules.expert_cache import DEFAULT_HALF_LIFE

__all__ = ["simulate_slots"]

_MAX_SLOTS = 1 << 20
_MAX_EXPERT_BYTES = 1 << 36


def simulate_slots(
    routing: str | os.PathLike[str] | pl.DataFrame,
    *,
    slots: Iterable[int] | None = None,
    policies: Iterable[str] = ("lru", "lfu", "optimal"),
    expert_bytes: int | None = None,
    half_life: int = DEFAULT_HALF_LIFE,
    cold_start: bool = False,
) -> pl.DataFrame:
    """Replays a routing trace through a cache of each size, and gives one row per policy and number of slots.

    `routing` is a CSV file, a Parquet file or a frame, with the columns `step`, `layer` and `expert`.
    `expert_bytes` is the size of one expert over all of a layer's tensors; it replaces a `bytes` column, and without
    either the columns in bytes are null. `cold_start` empties the cache at each new value of a `request` column.
    """
    sizes = None if slots is None else list(slots)
    names = list(dict.fromkeys([policies] if isinstance(policies, str) else policies))
    _check(sizes, names, expert_bytes, half_life)
    routes = tidy_routing(routing, "routing") if isinstance(routing, pl.DataFrame) else read_routing(Path(routing))
    if cold_start and routes["request"].has_nulls():
        raise MoetraceError("a cold start needs a request column in the routing trace")
    if expert_bytes is not None:
        routes = routes.with_columns(bytes=pl.lit(expert_bytes, pl.Int64))
    return simulate(routes, sizes or usual_sizes(routes), names, half_life, cold_start)


def _check(sizes: list[int] | None, policies: list[str], expert_bytes: int | None, half_life: int) -> None:
    if sizes is not None and not (sizes and all(1 <= size <= _MAX_SLOTS for size in sizes)):
        raise MoetraceError(f"slots must be from 1 to {_MAX_SLOTS:,}")
    if not policies or not set(policies) <= set(POLICIES):
        raise MoetraceError(f"the policies are {', '.join(POLICIES)}; got {', '.join(policies) or 'none'}")
    if expert_bytes is not None and not 1 <= expert_bytes <= _MAX_EXPERT_BYTES:
        raise MoetraceError(f"an expert's size must be from 1 byte to {_MAX_EXPERT_BYTES >> 30} GiB")
    if half_life < 1:
        raise MoetraceError("the half-life must be at least 1 step")
