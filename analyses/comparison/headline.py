"""A variant's rows in a sentence or two, with the size of the difference in tokens per second."""

from collections.abc import Sequence

import polars as pl

from moetrace.analyses.comparison.arms import Row
from moetrace.analyses.wording import duration, rate

_SUBJECTS = {"prompt": "Prompts", "generation": "Generation", None: "Times"}


def headline(rows: pl.DataFrame) -> list[str]:
    """A trace's rows speak only where the program printed no speeds, or those have no interval."""
    by_phase = {phase: rows.filter(pl.col("phase").eq_missing(phase)).to_dicts() for phase in _SUBJECTS}
    others = [row for row in by_phase.pop(None) if not row["control"]]
    if requests := [row for row in by_phase["prompt"] if row["name"].startswith("prompt of")]:
        by_phase["prompt"] = [max(requests, key=lambda row: row["base_ns"] * row["base_tps"])]  # the longest
    groups = {_SUBJECTS[phase]: some for phase, some in by_phase.items() if some}
    if others and not (groups and all(row["base_tps"] for row in others)):
        groups["Other rows" if groups else _SUBJECTS[None]] = others
    return [f"{subject}: {_told(some)}." for subject, some in groups.items()] or ["No times to compare."]


def factor(speedup: float) -> str:
    return f"{speedup:.{2 if speedup < 3 else 1}f}x" if speedup >= 0.1 else f"{speedup:.2g}x"


def _told(rows: Sequence[Row]) -> str:
    if len(rows) == 1:
        return _alone(rows[0])
    parts = []
    for direction, extreme in (("faster", max), ("slower", min)):
        if moved := [row for row in rows if row["reading"].startswith(direction)]:
            most = extreme(moved, key=lambda row: row["speedup"])
            span = " to ".join(dict.fromkeys(factor(end(row["speedup"] for row in moved)) for end in (min, max)))
            where = f"in {_count(moved, rows)}, most {_place(most, rows)}" if moved[1:] else _place(most, rows)
            single = " (one sample, so no interval)" * (most["low"] is None)
            parts.append(f"{direction} ({span}) {where}, {_from_to(most)}{single}")
    if vague := [row for row in rows if row["reading"] == "inconclusive"]:
        parts.append(f"inconclusive in {_count(vague, rows) if vague[1:] else vague[0]['name']}")
    if level := [row for row in rows if "same" in row["reading"]]:
        example = "" if parts else f" ({level[0]['name']}: {_from_to(level[0])})"
        parts.append(f"no clear change in {_count(level, rows) if level[1:] else level[0]['name']}{example}")
    return "; ".join(parts)


def _alone(row: Row) -> str:
    if row["reading"] == "inconclusive":
        return f"inconclusive, anywhere from {factor(row['low'])} to {factor(row['high'])} ({_from_to(row)})"
    size = "no clear change" if "same" in row["reading"] else f"{factor(row['speedup'])} as fast"
    return f"{size}, {_from_to(row)}" + " (one sample, so no interval)" * (row["low"] is None)


def _place(row: Row, rows: Sequence[Row]) -> str:
    _, _, depth = row["name"].partition(" @ d")
    if depth.isdecimal() and len({other["name"].partition(" @ d")[0] for other in rows}) == 1:
        return f"at {int(depth):,} tokens of context" if int(depth) else "with an empty context"
    return f"in {row['name']}"


def _count(some: Sequence[Row], rows: Sequence[Row]) -> str:
    if len(some) < len(rows):
        return f"{len(some)} of {len(rows)} tests"
    return "both tests" if len(rows) == 2 else f"all {len(rows)} tests"


def _from_to(row: Row) -> str:
    if row["base_tps"]:
        return f"from {rate(row['base_tps']).removesuffix(' t/s')} to {rate(row['new_tps'])}"
    return f"from {duration(row['base_ns'])} to {duration(row['new_ns'])}" if row["base_ns"] else factor(row["speedup"])
