"""Notices that several servers wrote into one file at the same time."""

import polars as pl

_CLOCK = r"(?:.*[^0-9])?([0-9]{1,6}\.[0-9]{2}\.[0-9]{3}\.[0-9]{3}) [DIWE] "  # the last: a wrapper may add one
_KIND = pl.col("kind")


def first_mixed_lines(lines: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
    """`file` and `line`. One process's clock goes back only at a restart, and it finishes each task once.

    `known` is `lines` classified, with their runs. An excerpt may be pasted out of order, so one step back is allowed.
    """
    loads = known.filter(_KIND == "load").group_by("file").agg(loads=pl.len())
    clock = pl.col("text").str.extract(_CLOCK).str.replace_all(".", "", literal=True).cast(pl.Int64)
    logged = lines.filter(~pl.col("text").str.contains("moe-cache-", literal=True))  # these bypass the logger
    clocks = logged.select("file", pl.col("line").cast(pl.Int64), clock=clock).drop_nulls()
    back = clocks.filter(pl.col("clock").diff().over("file") < 0).join(loads, on="file", how="left")
    back = back.filter(pl.len().over("file") > pl.col("loads").fill_null(0) + 1)
    tasks = known.filter(_KIND == "timing").drop_nulls("request").join(loads.filter(pl.col("loads") > 1), on="file")
    again = tasks.filter(~pl.struct("run", "request").is_first_distinct())
    return pl.concat([back["file", "line"], again["file", "line"]]).group_by("file").min().sort("file")
