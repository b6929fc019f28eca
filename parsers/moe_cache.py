"""The lines of llama.cpp's own expert cache (`--moe-cache-mib`), and of ik_llama.cpp's, which is modelled on it."""

import polars as pl

from moetrace.parsers.schemas import conform

_COUNTS = ("layers", "slots", "hits", "misses", "on_cpu", "uploaded_bytes", "copied", "skipped")
_FIGURES = ("mib", "requested_mib", "host_mib", "cpu_percent", "held_percent", "uploaded_mib")


def _count(name: str) -> str:
    return f"(?<{name}>[0-9]{{1,18}})"


def _figure(name: str) -> str:
    return f"(?<{name}>[0-9]{{1,12}}(?:[.,][0-9]+)?)"


_WIDTHS = r"ubatch +(?<name><= 8|> 8|9-32)"
# A count is read only with the text that follows it, so that a cut line gives no smaller one.
_SHAPES = (
    (
        "size",
        rf"(?<name>[!-~]+) +MoE cache (?:size =|uses) +{_figure('mib')} MiB for +{_figure('host_mib')} MiB"
        rf"(?: of host experts, {_figure('cpu_percent')}% of the misses)?",
    ),
    ("allocated", rf"llama_moe_cache: requested {_figure('requested_mib')} MiB, allocated {_figure('mib')} MiB"),
    ("slots", rf"{_count('layers')} layers, (?<name>[!-~]+): +{_count('slots')} slots \( *{_figure('held_percent')}%"),
    ("slots", rf"{_count('layers')} layer\(s\), {_count('slots')} expert slots \({_figure('held_percent')}%"),
    ("no_layers", r"(?:experts in host memory,|is eligible\.) MoE cache is (?:disabled|inactive)"),
    ("uncached", rf"(?:MoE cache budget is too small for|cache budget leaves) {_count('layers')} (?:expert )?layers"),
    ("too_small", "MoE cache (?:budget )?is too small to hold"),
    (
        "lookups",
        rf"{_WIDTHS}: hits = {_count('hits')}, misses = {_count('misses')}(?: \({_count('on_cpu')} on the CPU\))?, "
        rf"(?:hit rate = [0-9.,]+%, uploaded = {_figure('uploaded_mib')} MiB)?",
    ),
    (
        "lookups",
        rf"{_WIDTHS} hits={_count('hits')} gpu_fills={_count('fills')} cpu_serviced_unique_misses={_count('on_cpu')} "
        rf"(?:.*logical_uploaded_bytes={_count('uploaded_bytes')})?",
    ),
    ("copied", rf"large batches: {_count('copied')} experts copied from the cache, {_figure('mib')} MiB"),
    ("skipped", rf"llama_moe_cache: skipped {_count('skipped')} large-batch"),
)

MARKERS = ("MoE cache ", "llama_moe_cache", " slots (", "cache budget leaves")
SIGNS = "MoE cache (?:size = |is disabled|budget )"
SCHEMAS = {
    "moe_cache_lines": pl.Schema(
        {"file": pl.String(), "line": pl.Int64(), "kind": pl.String(), "name": pl.String()}
        | dict.fromkeys(_COUNTS, pl.Int64())
        | dict.fromkeys(_FIGURES[:-1], pl.Float64())
    )
}


def parse(lines: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """`misses` includes those that were computed `on_cpu`."""
    ordered, text = lines.with_row_index("order"), pl.col("text")
    found = (
        ordered.with_columns(kind=pl.lit(kind), groups=text.str.extract_groups(f"(?<whole>{pattern})")).unnest("groups")
        for kind, pattern in _SHAPES
    )
    rows = pl.concat(found, how="diagonal").drop_nulls("whole").sort("order")
    rows = rows.with_columns(
        pl.col(*_COUNTS, "fills").cast(pl.Int64), pl.col(_FIGURES).str.replace(",", ".").cast(pl.Float64)
    ).with_columns(
        misses=pl.coalesce("misses", pl.col("fills") + pl.col("on_cpu")),
        uploaded_bytes=pl.coalesce("uploaded_bytes", (pl.col("uploaded_mib") * 2**20).round().cast(pl.Int64)),
    )
    return {"moe_cache_lines": conform(rows, SCHEMAS["moe_cache_lines"])}
