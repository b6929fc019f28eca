"""Holds a bench file's tuned arm against ggml's fastest build in each cell, as Markdown. Exits 1 on a missed target.

Usage: kernel_targets.py [FILE], where FILE is from `moetrace bench --arms tuned,torch --out FILE` on an H100.
"""

import sys
from pathlib import Path

import polars as pl
from xopen import xopen

HERE = Path(__file__).parent
SHIPPED = HERE.parent / "app" / "examples" / "results" / "cells.jsonl.xz"
CELL = ["shape", "type", "width"]
_FLOAT, _NARROW = pl.col("type") == "f16", pl.col("width") <= 16
TARGETS = {
    "q4_K, q6_K, q8_0 at widths 1-16": (~_FLOAT & _NARROW, 1.25),
    "q4_K, q6_K, q8_0 at widths 32-512": (~_FLOAT & ~_NARROW, 2.0),
    "f16 at widths 1-16": (_FLOAT & _NARROW, 1.0),
    "f16 at widths 32-512": (_FLOAT & ~_NARROW, 1.3),
}
LEAST_OF_ANY_CELL = 0.9


def cells(path: Path) -> pl.DataFrame:
    with xopen(path, "rb") as file:
        rows = pl.read_ndjson(file.read(), infer_schema_length=None)
    rows = rows.with_columns(us=pl.col("samples_ns").list.median() / 1000)
    table = pl.read_csv(HERE / "ggml-h100.csv").select(*CELL, ggml_us="us")
    for arm in ("base", "torch"):
        times = rows.filter(arm=arm).select(*CELL, pl.col("us").alias(f"{arm}_us"))
        table = table.join(times, on=CELL, how="left", maintain_order="left")
    joined = table.join(rows.filter(arm="tuned", routing="uniform"), on=CELL, maintain_order="left")
    if len(joined) != len(table):
        sys.exit(f"{path} has the tuned arm of {len(joined)} cells, and the baseline has {len(table)}")
    return joined.with_columns(speedup=pl.col("ggml_us") / pl.col("us"), fork=pl.col("ggml_us") / pl.col("base_us"))


def print_targets(table: pl.DataFrame) -> bool:
    print("| Cells | Target | Tuned policy | Fork's policy |\n|---|--:|--:|--:|")
    both, met = pl.col("speedup", "fork"), True
    lines = [
        (name, target, table.filter(rows).select(both.log().mean().exp())) for name, (rows, target) in TARGETS.items()
    ]
    for name, target, figures in [*lines, ("The worst cell", LEAST_OF_ANY_CELL, table.select(both.min()))]:
        tuned, fork = figures.row(0)
        met &= tuned >= target
        print(f"| {name} | {target:g}x | **{tuned:.2f}x**{' missed' * (tuned < target)} | {fork:.2f}x |")
    return met


def print_cells(table: pl.DataFrame) -> None:
    for (shape,), rows in table.group_by("shape", maintain_order=True):
        print(f"\n### {shape}\n")
        print(
            "| Type | Width | Path | µs | GB/s | Of read limit | ggml µs | Speed-up | Fork's policy µs | PyTorch µs |"
        )
        print("|---|--:|---|" + "--:|" * 7)
        for row in rows.iter_rows(named=True):
            torch = "" if row["torch_us"] is None else f"{row['torch_us']:.1f}"
            print(
                f"| {row['type']} | {row['width']} | {row['variant'] or row['path']} | {row['us']:.1f} "
                f"| {row['gb_s']:.0f} | {row['gb_s'] / row['read_limit_gb_s']:.0%} | {row['ggml_us']:.1f} "
                f"| {row['speedup']:.2f}x | {row['base_us']:.1f} | {torch} |"
            )


if __name__ == "__main__":
    measured = cells(Path(sys.argv[1]) if sys.argv[1:] else SHIPPED)
    all_met = print_targets(measured)
    print_cells(measured)
    sys.exit(not all_met)
