"""Which backend made a capture, as far as its lines and kernel names tell. The result is rows of `facts`."""

from collections.abc import Sequence

import polars as pl

from moetrace.analyses.run.producer import of_kernels
from moetrace.parsers.log.reader import Log

Fact = tuple[str, int | None, str | None]

_GGML_FAMILIES = ("ggml", "norm", "glu", "vec_q", "vec_f", "mmq", "mmf", "quantize_vec", "quantize_mmq")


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
    facts: list[Fact] = [("ggml_kernels", None, None)] if families.intersection(_GGML_FAMILIES) else []
    if names["base"].str.starts_with("topk_moe").any():
        facts.append(("router_kernels", None, None))
    named = of_kernels(names)
    return [*facts, ("producer", named[1], named[0])] if named else facts
