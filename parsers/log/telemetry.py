"""The fields of `[dflash-mmid]` lines, in every version."""

import polars as pl

from moetrace.parsers.log.lines import TAG, without_colour
from moetrace.parsers.schemas import SCHEMAS
from moetrace.rules import grouped, ladder

FIELDS = {name: dtype for name, dtype in SCHEMAS["events"].items() if name not in ("file", "line", "name", "extra")}

_REQUIRED = {
    "dispatch": ("name", "type", "ne11", "width", "pairs", "path"),
    "mmvq": ("type", "width", "pairs", "variant"),
    "graph": ("name", "type", "ne11", "width", "mmvq_ok", "mmq_ok", "node_eligible"),
}
_KNOWN_WORDS = {
    "event": tuple(_REQUIRED),
    "path": (*ladder.PATHS, "mix_wmma", "mmb"),
    "variant": (*ladder.VARIANTS, "legacy_moe"),
    "reason": (*grouped.REASONS, "width_lt_2", "width_gt_16"),
}
# A name is raw text: it runs up to the last ` type=`.
_NAME = r"\sname=(.*)\stype="
_KEY_VALUES = r"^(?:\s*[A-Za-z_][\w.-]*=\S*)*"
_LARGEST_COUNT = 2**31 - 1


def parse(bodies: pl.Series) -> pl.DataFrame:
    """One row for each tag in `bodies`: the index of its `body`, its fields, and the `cause` if it is unreadable."""
    pieces = (
        bodies.to_frame("text")
        .with_row_index("body")
        .with_columns(_plain(pl.col("text").str.strip_prefix(TAG)).str.split(TAG))
        .explode("text")
        .with_columns(pl.col("text").str.replace(r"^\]\**", "").str.replace(r"\r.*|[\s`*|\"']+$", ""))
    )
    text = pl.col("text")
    unnamed = text.str.replace(_NAME, " type=")
    pairs = pl.col("pairs_text")
    return (
        pieces.with_columns(
            name=text.str.extract(_NAME).str.strip_chars_end(),
            pairs_text=unnamed.str.extract(_KEY_VALUES, 0),
            trailing_text=unnamed.str.replace(_KEY_VALUES, "") != "",
        )
        .with_columns(pairs.str.extract(rf"(?:^|\s){key}=(\S*)").alias(f"raw_{key}") for key in FIELDS)
        .with_columns(_typed(key, dtype) for key, dtype in FIELDS.items())
        .with_columns(extra=_unknown_keys(pairs), cause=_cause())
        .select("body", "name", *FIELDS, "extra", "cause")
    )


def _plain(text: pl.Expr) -> pl.Expr:
    """Undoes what a paste through Markdown or a web page does."""
    text = without_colour(text).str.replace_all("\u00a0|&nbsp;", " ")
    return pl.when(text.str.starts_with("\\]")).then(text.str.replace_all(r"\\([[:punct:]])", "$1")).otherwise(text)


def _typed(key: str, dtype: pl.DataType) -> pl.Expr:
    raw = pl.col(f"raw_{key}")
    if dtype == pl.Boolean:
        return pl.when(raw.is_in(["0", "1"])).then(raw == "1").alias(key)
    if dtype == pl.String:
        return pl.when(raw.str.contains(r"^[^=\u{fffd}]+$")).then(raw).alias(key)
    number = raw.cast(pl.Int64, strict=False)
    if key in ("id", "step", "layer"):
        return number.alias(key)
    return pl.when(number.is_between(0, _LARGEST_COUNT)).then(number).alias(key)


def _unknown_keys(pairs: pl.Expr) -> pl.Expr:
    unknown = pairs.str.replace_all(rf"(?:^|\s+)(?:{'|'.join(FIELDS)})=\S*", "").str.strip_chars()
    return pl.when(unknown != "").then(unknown)


def _cause() -> pl.Expr:
    event = pl.col("event")
    incomplete = pl.any_horizontal(
        (event == name) & pl.col(key).is_null() for name, keys in _REQUIRED.items() for key in keys
    )
    malformed = pl.any_horizontal(pl.col(f"raw_{key}").is_not_null() & pl.col(key).is_null() for key in FIELDS)
    cut_word = pl.any_horizontal(
        pl.col(key).is_in(sorted({word[:end] for word in words for end in range(len(word))} - set(words)))
        for key, words in _KNOWN_WORDS.items()
    )
    unknown_word = pl.any_horizontal(~pl.col(key).is_in(words) for key, words in _KNOWN_WORDS.items())
    return (
        pl.when(event.is_null() | incomplete | cut_word | (pl.col("trailing_text") & unknown_word))
        .then(pl.lit("cut short, or split by another writer"))
        .when(malformed)
        .then(pl.lit("a value is malformed"))
    )
