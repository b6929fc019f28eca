"""How a trace's tokens share their experts. Routes have `request`, `step`, `layer` and `expert`, token by token."""

import math

import polars as pl

TURN = ("request", "step", "layer")
WIDTHS = pl.Schema({"width": pl.Int64, "distinct_experts": pl.Float64, "if_uniform": pl.Float64})
_MOST_TOKENS = 4096  # of a layer, which is enough for a mean


def n_experts(routes: pl.DataFrame) -> int:
    return int(routes.select(pl.max("expert")).item()) + 1


def top_k(routes: pl.DataFrame) -> int:
    """A step may hold several tokens, but one token never has an expert twice."""
    sample = routes.head(100 * _MOST_TOKENS)
    whole = math.gcd(*routes.group_by(TURN).len()["len"].unique())
    position = pl.int_range(pl.len()).over(TURN)
    divisors = (size for size in range(min(whole, n_experts(routes)), 1, -1) if whole % size == 0)
    return next((k for k in divisors if sample.n_unique([*TURN, "expert", position // k]) == sample.height), 1)


def uniform_experts(width: float, k: int, experts: int) -> float:
    return float(experts * (1 - (1 - k / experts) ** width))


def by_width(routes: pl.DataFrame) -> pl.DataFrame:
    """The distinct experts of a layer that 1, 2, 4... consecutive tokens use, as far as a request is that long."""
    if routes.is_empty():
        return WIDTHS.to_frame()
    k, experts, lane = top_k(routes), n_experts(routes), ("request", "layer")
    rows = routes.filter(pl.int_range(pl.len()).over("layer") < k * _MOST_TOKENS)
    rows = rows.select("expert", lane=pl.struct(lane).rank("dense"), token=pl.int_range(pl.len()).over(lane) // k)
    rows = rows.with_columns(tokens=pl.len().over("lane") // k)
    found, width = [], 1
    while not (rows := rows.filter(pl.col("token") < pl.col("tokens"))).is_empty():
        found.append((width, rows.height / rows.n_unique(["lane", "token"]), uniform_experts(width, k, experts)))
        rows, width = rows.with_columns(pl.col("token", "tokens") // 2).unique(), 2 * width
    return pl.DataFrame(found, schema=WIDTHS, orient="row")


def hot_ranks(chosen_on: pl.DataFrame, routes: pl.DataFrame) -> pl.DataFrame:
    """For each layer of `routes`, every expert with its `rank` from 0, the one that most steps of `chosen_on` use."""
    uses = chosen_on.unique([*TURN, "expert"]).group_by("layer", "expert").len()
    experts = pl.concat([chosen_on["expert"], routes["expert"]]).unique().to_frame()
    every = routes.select("layer").unique().join(experts, how="cross").join(uses, on=("layer", "expert"), how="left")
    ranked = every.sort("layer", pl.col("len").fill_null(0), "expert", descending=[False, True, False])
    return ranked.select("layer", "expert", rank=pl.int_range(pl.len()).over("layer"))
