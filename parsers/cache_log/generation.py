"""Tells a run's generation from the lines and keys that it has, since outcome numbers differ by generation."""

import polars as pl

from moetrace.parsers.patterns import ascii_only

_KIND = pl.col("kind")
_BODY = pl.col("body")
_NO_SPLIT_STAGING = r"\bops=\d+ staged_ops=\d+ overflow_ops=\d+ unique_"


def _has(kind: str, pattern: str) -> pl.Expr:
    return _KIND.eq(kind) & _BODY.str.contains(ascii_only(pattern))


# The first generation of which a run shows a sign. Older ones are known by two keys that later ones keep apart.
_SIGNS = {
    "E": _KIND.is_in(["paths", "resources", "prefetch", "router_pairs"])
    | (pl.col("tag") == "moe-prepack")
    | _has("owner", r"\bdecode_staged=")
    | _has("grouped", r"\b(?:vacant_fills|populated_slots)=")
    | _has("plan", r"\bgraph_rows=")
    | _has("fallback", "detached"),
    "D": _has("owner", r"\bdecode_legacy=") | (_KIND == "host") | _has("plan", r"\bdomain=\d+ outcome=\d+ reason=\d+$"),
    "C": _has("grouped", r"\brequired_unsupported=.*\bh2d_bytes=\d+$") | (_KIND == "router_outcome"),
    "B": _has("grouped", r"\brollback=\d+ prepare_error=\d+ finish_error=\d+ h2d_banks="),
    "A": _has("prefill", _NO_SPLIT_STAGING) | _has("decode", _NO_SPLIT_STAGING),
}


def generations(lines: pl.DataFrame) -> pl.DataFrame:
    """`run` and `generation`, which is null where the lines do not settle it."""
    grouping = pl.col("tag").str.starts_with("moe-grouped").any() | (_KIND == "fallback").any()
    seen = lines.group_by("run").agg(grouping=grouping, **{name: sign.any() for name, sign in _SIGNS.items()})
    seen = seen.with_columns(A=pl.col("A") & ~pl.col("grouping"))
    return seen.select("run", generation=pl.coalesce(pl.when(pl.col(name)).then(pl.lit(name)) for name in _SIGNS))
