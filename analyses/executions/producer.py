"""Which backend made a capture, as far as its lines and kernel names tell. The result is rows of `facts`."""

from collections.abc import Sequence

import polars as pl

from moetrace.parsers.log.reader import Log

Fact = tuple[str, int | None, str | None]

# (family, number of template arguments): the producer and its version, where the count settles them.
_BY_ARGUMENTS = {
    ("moe", 3): ("lucebox", 3),
    ("moe", 7): ("lucebox", 6),
    ("vec_q", 7): ("lucebox", 3),
    ("vec_q", 10): ("lucebox", 6),
    ("grouped", 3): ("lucebox", 3),
    ("grouped", 6): ("lucebox", 6),
    ("vec_q", 5): ("upstream", 2),
    ("moe", 2): ("upstream", None),
    ("quantize_mmq", 2): ("upstream", None),
}
_GGML_FAMILIES = ("ggml", "glu", "vec_q", "vec_f", "mmq", "mmf", "quantize_vec", "quantize_mmq")


def from_telemetry(logs: Sequence[Log]) -> list[Fact]:
    """The version is the earliest that prints such lines."""
    kinds = pl.concat(log.kinds for log in logs)
    if kinds.is_empty():
        return []
    signs = {
        6: pl.col("path").is_in(["mmb", "mix_wmma"]) | (pl.col("reason") == "device_filtered"),
        5: pl.col("rocmfp3_ok").is_not_null(),
        4: pl.col("reason") == "unsupported_arch",
        1: pl.col("reason") == "width_lt_2",
        2: pl.col("variant") == "legacy_moe",
    }
    version = next((version for version, sign in signs.items() if kinds.select(sign.any()).item()), 3)
    events = (("telemetry", None, event) for event in kinds["event"].unique(maintain_order=True))
    return [("producer", version, "lucebox"), *events]


def from_kernels(names: pl.DataFrame) -> list[Fact]:
    families = set(names["family"])
    counts = set(names.select("family", "arguments").iter_rows())
    named = next((producer for key, producer in _BY_ARGUMENTS.items() if key in counts), None)
    if "own" in families or ("grouped" in families and not (named and named[0] == "lucebox")):
        named = ("lucebox", 3)
    facts: list[Fact] = [("ggml_kernels", None, None)] if families.intersection(_GGML_FAMILIES) else []
    if names["base"].str.starts_with("topk_moe").any():
        facts.append(("router_kernels", None, None))
    if named is None:
        return facts
    # Four arguments are upstream of before the graph gate changed.
    return [*facts, ("producer", named[1] or (1 if ("vec_q", 4) in counts else None), named[0])]
