"""The time of each forward pass, divided by what it waited for."""

import polars as pl

from moetrace.analyses.passes.by_phase import timed

PARTS = ("uploads", "CPU", "GPU", "first use", "launches and waits")
_MOST_BARS = 120  # in each phase


def pass_parts(passes: pl.DataFrame) -> pl.DataFrame:
    """One row per bar and part. Among many passes, a bar is the mean of its neighbours. A draft's are a phase apart."""
    ns = {
        name: pl.col(f"{name}_ns").fill_null(0)
        for name in ("upload", "upload_gap", "dense_upload", "cpu", "kernel", "gpu_wait")
    }
    known = [
        ns["upload"] + ns["upload_gap"] + ns["dense_upload"],
        ns["cpu"],
        ns["kernel"] + ns["gpu_wait"],
        pl.col("first_use_ns").fill_null(0),
    ]
    parts = [*known, (pl.col("time_ns") - pl.sum_horizontal(known)).clip(0)]
    rows = timed(passes).drop_nulls(["phase", "cpu_ns", "time_ns"])
    rows = rows.with_columns(phase=pl.when("draft").then(pl.lit("draft")).otherwise("phase"))
    number = pl.int_range(pl.len()).over("phase")
    size = (pl.len().over("phase") - 1) // _MOST_BARS + 1
    bars = (
        rows.with_columns(number=number + 1, bar=number // size)
        .group_by("phase", "bar", maintain_order=True)
        .agg(
            pl.mean("width", "upload_bytes", "time_ns"),
            *(part.mean().alias(name) for name, part in zip(PARTS, parts, strict=True)),
            first=pl.min("number"),
            last=pl.max("number"),
        )
    )
    return bars.unpivot(PARTS, index=pl.selectors.exclude(PARTS), variable_name="part", value_name="part_ns")
