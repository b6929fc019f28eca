"""Takes the keys that differ on every line off telemetry. That leaves few distinct bodies, and each is parsed once."""

import re
from collections import defaultdict
from typing import NamedTuple

import polars as pl

from moetrace.parsers.log.telemetry import FIELDS, PER_LINE_KEYS

VARYING = "varying"  # the column of the unknown keys that came off, as `extra` spells them

_LINES_SAMPLED = 64
_FEWEST_VALUES = 8


class Syntax(NamedTuple):
    """Each has `{}` for a key. `usual` is what precedes its value, and `pair` a pattern with the value as its group."""

    usual: str
    pair: str


TEXT = Syntax(" {}=", r" {}=([^ ]*)")
JSON = Syntax(', "{}": ', r', ?"{}": ?"?([^",{{}}\[\]]*)"?')


def sample(bodies: pl.Series) -> pl.Series:
    """What a sample misses is still read, only more slowly."""
    return bodies.gather_every(len(bodies) // _LINES_SAMPLED + 1)


def split_off(telemetry: pl.DataFrame, syntax: Syntax) -> pl.DataFrame:
    pairs = []
    for key in _varying_keys(sample(telemetry["body"]), syntax):
        bodies = telemetry["body"]
        rest, value = _anywhere(bodies, key, syntax)
        telemetry = telemetry.with_columns(body=rest.zip_with(value.is_not_null(), bodies))
        pairs.append(pl.lit(f"{key}=") + pl.lit(value))
    if pairs:
        telemetry = telemetry.with_columns(pl.concat_str(pairs, separator=" ", ignore_nulls=True).alias(VARYING))
    for key in PER_LINE_KEYS:
        bodies, usual = telemetry["body"], syntax.usual.format(key)
        holding = [text for text in sample(bodies) if re.search(syntax.pair.format(key), text)]
        if not holding:
            continue
        if sum(text.partition(usual)[2].isdigit() for text in holding) * 2 > len(holding):  # it ends the line
            rest, value = bodies.str.splitn(usual, 2).struct.unnest().get_columns()
        else:
            rest, value = _anywhere(bodies, key, syntax)
        value = value.cast(pl.Int64, strict=False)
        telemetry = telemetry.with_columns(rest.zip_with(value.is_not_null(), bodies).alias("body"), value.alias(key))
    return telemetry


def _anywhere(bodies: pl.Series, key: str, syntax: Syntax) -> tuple[pl.Series, pl.Series]:
    """The bodies without the key, and its values. In text, a name runs up to the type, and may look like a pair."""
    pair, in_name = syntax.pair.format(key), bodies.str.contains(f" name=.* {key}=.* type=")
    return bodies.str.replace(pair, ""), bodies.str.extract(pair).set(in_name, None)


def _varying_keys(bodies: pl.Series, syntax: Syntax) -> list[str]:
    """Keys that are not the producer's own, with a value of their own on a good part of the lines."""
    values = defaultdict(set)
    for body in bodies:
        for key, value in re.findall(syntax.pair.format("([A-Za-z_][A-Za-z0-9_-]{0,40})"), body[:2000]):
            values[key].add(value)
    fewest = max(_FEWEST_VALUES, len(bodies) // 5)
    return [key for key, seen in values.items() if len(seen) >= fewest and key not in (*FIELDS, "name")]
