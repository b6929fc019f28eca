"""Builds the cache frames. Values are found by key, never by position: the forks add and drop keys often."""

import polars as pl

from moetrace.parsers.cache_log import schemas
from moetrace.parsers.cache_log.classify import classify
from moetrace.parsers.cache_log.generation import generations
from moetrace.parsers.cache_log.order import number_runs_and_dumps
from moetrace.parsers.cache_log.schemas import IN_DUMP, REQUEST, SCHEMAS, Columns
from moetrace.parsers.cache_log.shapes import DUMP_ORDER, PAIR, STDOUT_KINDS
from moetrace.parsers.cache_log.writers import first_mixed_lines
from moetrace.parsers.patterns import ascii_only
from moetrace.parsers.schemas import conform
from moetrace.rules.expert_cache import GROUP_REASONS, OUTCOMES

_KIND = pl.col("kind")
_BODY = pl.col("body")
_HARMLESS_TEXT = r"^([0-9]+/[0-9]+|[A-Za-z0-9_.:()?-]{1,80})$"
_BATCH_LINES = 4096  # a line becomes up to 40 rows
_KEYS: dict[str, Columns] = {
    "prefill": schemas.PHASE_KEYS,
    "decode": schemas.PHASE_KEYS,
    "summary": schemas.SUMMARY_KEYS,
    "grouped": schemas.GROUPED_KEYS,
    "paths": schemas.PATHS_KEYS,
    "prefetch": schemas.PREFETCH_KEYS,
    "owner": schemas.OWNER_KEYS,
    "plan": schemas.PLAN_KEYS,
    "tensor_top": schemas.TENSOR_KEYS,
    "tensor_hot": schemas.TENSOR_KEYS,
}


def parse(lines: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """`lines` has `file`, `line` and `text`, in the order of the log."""
    known = classify(lines) if lines.height else lines
    frames: dict[str, pl.DataFrame] = {}
    if known.height:
        known = number_runs_and_dumps(known)
        frames["cache_requests"] = _requests(known)
        frames["cache_messages"] = known.filter(~_KIND.is_in([*DUMP_ORDER, "plan", "timing", "prompt_timing"]))
        mixed = first_mixed_lines(lines, known).with_columns(kind=pl.lit("mixed"), run=known["run"].max())
        frames["cache_messages"] = pl.concat([frames["cache_messages"], mixed], how="diagonal_relaxed")
        if known["tag"].count():
            frames |= _counters(known, frames["cache_requests"].drop_nulls("dump"))
    return {
        name: conform(frames[name], schema) if name in frames else schema.to_frame() for name, schema in SCHEMAS.items()
    }


def _counters(lines: pl.DataFrame, requests: pl.DataFrame) -> dict[str, pl.DataFrame]:
    by_run = generations(lines)
    tensors = pl.concat([_typed(lines, "tensor_top"), _typed(lines, "tensor_hot")])
    return {
        "cache": _phases(lines, requests),
        "cache_dumps": _with_request(_dumps(lines), requests).join(by_run, on="run", maintain_order="left"),
        "cache_grouped": _with_request(_grouped(lines), requests),
        "cache_owners": _typed(lines, "owner"),
        # The hot line repeats the first of the ranking.
        "cache_tensors": tensors.drop_nulls("tensor")
        .unique(["dump", "tensor"], keep="first", maintain_order=True)
        .sort("dump", maintain_order=True),
        "cache_plans": _plans(_typed(lines, "plan").join(by_run, on="run", maintain_order="left")),
        "cache_fields": _other_fields(lines),
    }


def _value(key: str, dtype: pl.DataType) -> pl.Expr:
    if dtype == pl.String:
        return _BODY.str.extract(f" {key}=([A-Za-z0-9_.-]+)").alias(key)
    digits = _BODY.str.extract(f" {key}=(-?[0-9]+(?:[.,][0-9]+)?)(?:[ \t%;,`|]|$)")
    return digits.str.replace(",", ".", literal=True).cast(dtype, strict=False).alias(key)


def _typed(lines: pl.DataFrame, kind: str, **more: pl.Expr) -> pl.DataFrame:
    rows = lines.filter(_KIND.eq(kind)).with_columns(body=" " + _BODY)
    if not rows.height:  # spares compiling a pattern for every key
        return rows.select(*IN_DUMP, *(pl.lit(None, dtype).alias(key) for key, dtype in _KEYS[kind].items()), **more)
    return rows.select(*IN_DUMP, *(_value(key, dtype) for key, dtype in _KEYS[kind].items()), **more)


def _with_request(rows: pl.DataFrame, requests: pl.DataFrame) -> pl.DataFrame:
    return rows.join(requests.select("dump", *REQUEST), on="dump", how="left", maintain_order="left")


def _ratio(part: pl.Expr, whole: pl.Expr) -> pl.Expr:
    return pl.when(whole > 0).then(part / whole)


def _requests(lines: pl.DataFrame) -> pl.DataFrame:
    timings = lines.filter(_KIND.is_in(["timing", "prompt_timing"]))
    after_prompt = (_KIND.shift() == "prompt_timing") & (pl.col("run") == pl.col("run").shift())
    prompt = pl.when(after_prompt).then(pl.col("tokens", "tokens_per_second").shift()).name.prefix("prompt_")
    return timings.with_columns(prompt).filter(_KIND == "timing")


def _phases(lines: pl.DataFrame, requests: pl.DataFrame) -> pl.DataFrame:
    phases = pl.concat([_typed(lines, kind, phase=_KIND) for kind in ("prefill", "decode")])
    lookups = pl.col("l1_hits") + pl.col("l1_misses")
    # Each bank also looks its experts up in its siblings' caches. Those lookups are counted, and one that misses
    # turns the sibling's own lookup into a hit.
    demand_lookups = lookups - pl.col("prefetch_hits") - pl.col("prefetch_misses")
    demand_hits = (pl.col("l1_hits") - pl.col("prefetch_hits") - pl.col("prefetch_used")).clip(lower_bound=0)
    tokens = pl.when(pl.col("phase") == "decode").then("tokens").otherwise("prompt_tokens")
    counted = pl.col("overflow_ops").fill_null(0) == 0  # the uploads of an overflow are not counted
    return (
        phases.join(requests.drop(*schemas.PLACE), on="dump", how="left")
        .sort("dump", pl.col("phase") == "decode")
        .with_columns(
            printed_hit_rate=_ratio(pl.col("l1_hits"), lookups),
            demand_hit_rate=_ratio(demand_hits, demand_lookups),
            demand_hits=demand_hits,
            demand_lookups=demand_lookups,
            upload_bytes_per_token=pl.when(counted).then(_ratio(pl.col("h2d_mib") * 2**20, tokens)),
        )
    )


def _dumps(lines: pl.DataFrame) -> pl.DataFrame:
    """A dump stands at its summary, or at its first line if it has none."""
    summaries = _typed(lines, "summary", caches=_BODY.str.extract(r"(\d+) caches").cast(pl.Int64, strict=False))
    in_dumps = lines.filter(_KIND.is_in(list(DUMP_ORDER))).sort(_KIND != "summary", maintain_order=True)
    dumps = in_dumps.group_by("dump").agg(pl.col(*schemas.PLACE).first(), has_details=_KIND.is_in(STDOUT_KINDS).any())
    return (
        dumps.join(summaries.drop(*schemas.PLACE), on="dump", how="left")
        .with_columns(printed_hit_rate=_ratio(pl.col("hits"), pl.col("hits") + pl.col("misses")))
        .sort("dump")
    )


def _grouped(lines: pl.DataFrame) -> pl.DataFrame:
    prefetch = _typed(lines, "prefetch").rename({key: f"prefetch_{key}" for key in schemas.PREFETCH_KEYS})
    parts = pl.concat([_typed(lines, "grouped"), _typed(lines, "paths"), prefetch], how="diagonal")
    return parts.group_by("dump").agg(pl.all().drop_nulls().first()).sort("dump")


def _plans(plans: pl.DataFrame) -> pl.DataFrame:
    def named(column: str, names: tuple[str, ...]) -> pl.Expr:
        return pl.col(column).replace_strict(dict(enumerate(names)), default=None, return_dtype=pl.String)

    outcomes = (pl.when(pl.col("generation") == key).then(named("outcome", names)) for key, names in OUTCOMES.items())
    return plans.with_columns(outcome_name=pl.coalesce(outcomes), reason_name=named("reason", GROUP_REASONS))


def _other_fields(lines: pl.DataFrame) -> pl.DataFrame:
    """Every `key=value` that has no column in another frame."""
    tagged = lines.filter(pl.col("tag").is_not_null(), _KIND != "foreign_cache").select(*IN_DUMP, "tag", "kind", "body")
    parts = (
        _fields(batch, list(_KEYS.get(kind, ())))
        for (kind,), rows in tagged.partition_by("kind", as_dict=True).items()
        for batch in rows.iter_slices(_BATCH_LINES)
    )
    return pl.concat([SCHEMAS["cache_fields"].to_frame(), *parts])


def _fields(lines: pl.DataFrame, without: list[str]) -> pl.DataFrame:
    """Text that could be a path is left out."""
    text = pl.col("text")
    return (
        lines.select(*IN_DUMP, "tag", pair=_BODY.str.extract_all(ascii_only(PAIR)))
        .explode("pair")
        .with_columns(pl.col("pair").str.splitn("=", 2).struct.rename_fields(["key", "text"]).struct.unnest())
        .filter(~pl.col("key").is_in(without))
        .with_columns(value=text.str.strip_suffix("%").cast(pl.Float64, strict=False))
        .with_columns(text=pl.when(pl.col("value").is_null()).then(text).str.extract(_HARMLESS_TEXT))
        .select(SCHEMAS["cache_fields"].names())
    )
