"""How each layer's tokens spread over its experts."""

import polars as pl

from moetrace.analyses.views import MOST_ROWS
from moetrace.analyses.views.bands import span

_MOST_EXPERTS = 4096
_MOST_COLUMNS = 32
_MOST_ROWS = MOST_ROWS // _MOST_COLUMNS


def expert_loads(routes: pl.DataFrame) -> pl.DataFrame:
    """Per layer, the experts from the busiest down, in bands of `ranks`: their `share` of its routes, and their `load`.

    A load of 1 is what uniform routing would give. `running_share` includes the busier experts.
    """
    uses = (
        routes.group_by("layer", "expert")
        .len()
        .drop_nulls()
        .sort("layer", "len", "expert", descending=[False, True, False])
    )
    uses = uses.with_columns(rank=pl.int_range(pl.len()).over("layer"))
    highest, used = uses.select(pl.max("expert"), pl.n_unique("expert").alias("used")).row(0)
    experts = max(highest + 1 if highest < _MOST_EXPERTS else 0, used)  # some may never have been chosen
    every = uses.select("layer").unique().join(pl.select(rank=pl.int_range(experts)), how="cross")
    ranked = every.join(uses, on=("layer", "rank"), how="left").with_columns(pl.col("len").fill_null(0))
    ranked = ranked.sort("layer", "rank").with_columns(
        share=pl.col("len") / pl.sum("len").over("layer"),
        row=(pl.col("layer").rank("dense") - 1) // ((pl.n_unique("layer") - 1) // _MOST_ROWS + 1),
    )
    return (
        ranked.group_by("row", band=pl.col("rank") // ((experts - 1) // _MOST_COLUMNS + 1), maintain_order=True)
        .agg(
            layers=span(pl.col("layer")),
            ranks=span(pl.col("rank") + 1),
            first=pl.min("rank"),
            end=pl.max("rank") + 1,
            experts=pl.when(pl.n_unique("layer") == 1).then(pl.col("expert").head(8).cast(pl.String).str.join(", ")),
            share=pl.sum("share") / pl.n_unique("layer"),
            load=pl.mean("share") * experts,
        )
        .with_columns(running_share=pl.col("share").cum_sum().over("row"))
    )
