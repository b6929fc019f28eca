"""Finds the split lines of a log and has them joined. Only a log that has some is read a second time, for this."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile

import polars as pl

from moetrace.parsers.log import wrappers
from moetrace.parsers.log.halves import Fields, Joiner, Place
from moetrace.parsers.log.marks import Telemetry
from moetrace.parsers.log.stretches import stretches
from moetrace.parsers.log.telemetry import PER_LINE_KEYS, TAG

# The part of a telemetry line that has lost its tag.
MARKERS = ("event=graph", "event=dispatch", "event=mmvq", " variant=", "mmvq_max=", "mmq_ok=", " step=")
_START = r"event=(?:(?:graph|dispatch) name|mmvq type)="
_FRAGMENT = (
    rf"{_START}|pairs=[0-9]+ variant=|mmvq_max=[0-9]+ (?:path|mmvq_ok)=|mmq_ok=[01] [a-z]"
    r"|(?: k| fused| failed| id)=[!-~]+ step=[0-9]+$"
)
_MOST_LINES = 50_000
_REACH = 16  # lines that another writer may put between the halves
_LONGEST_LINE = 4_000


@dataclass
class Mended:
    """By line: the `telemetry` as it was printed, the `foreign` text that was in it, and `fragments` left over."""

    telemetry: dict[int, str] = field(default_factory=dict)
    foreign: list[tuple[int, str]] = field(default_factory=list)
    fragments: set[int] = field(default_factory=set)


def fragments(others: pl.DataFrame) -> pl.Series:
    marked = others.filter(pl.col("text").str.contains_any(list(MARKERS)))
    return marked.filter(pl.col("text").str.contains(_FRAGMENT))["line"] if marked.height else marked["line"]


def mend(chunks: Iterable[str], read: Telemetry, loose: pl.Series) -> Mended:
    """`loose` is the result of `fragments`."""
    marked = read.marks["line"]
    before_loose = marked.gather((marked.search_sorted(loose).cast(pl.Int64) - 1).clip(0)) if len(marked) else marked
    suspects = pl.concat([read.doubtful, loose, before_loose]).unique().sort().head(_MOST_LINES)
    lines = dict(_lines_from(chunks, suspects))
    joiner, places = _evidence(read, suspects)
    join = cache(joiner.join)
    mended = Mended(fragments=set(loose))
    used: set[int] = set()
    for number, place in zip(suspects, places, strict=True):
        pieces = [] if number in used else _pieces(lines.get(number, ""))
        later = range(number + 1, number + _REACH + 1)
        following = tuple(takewhile(lambda line: TAG not in line, (lines.get(line, TAG) for line in later)))
        following = tuple(line[-_LONGEST_LINE:].rstrip("\r`*") for line in following)
        joined = list(pieces)
        for index, piece in enumerate(pieces):
            whole = joiner.is_whole(piece.rstrip())
            found = [] if whole and not following else join(piece, following, place)
            if len(found) == 1 and (not whole or found[0].text[:-1].startswith(piece.rstrip())):
                joined[index] = found[0].text
                mended.foreign.append((number, found[0].foreign))
                used.update(later[offset] for offset in found[0].used)
            elif not whole:
                joined[index] = "]" if found else piece  # one that is in doubt becomes unreadable, and so is reported
                mended.foreign.append((number, piece))
        if pieces and (joined != pieces or number in mended.fragments):
            mended.telemetry[number] = "".join(TAG + piece for piece in joined)
    mended.fragments -= used | mended.telemetry.keys()
    return mended


def _pieces(line: str) -> list[str]:
    """What follows each tag, or the place of a tag that was itself split."""
    if TAG not in line:
        start = re.search(_START, line)
        line = f"{TAG}] {line[start.start() :]}" if start else ""
    return [piece.rstrip("\r") for piece in line.split(TAG)[1:]] if len(line) - line.find(TAG) < _LONGEST_LINE else []


def _lines_from(chunks: Iterable[str], firsts: pl.Series) -> Iterator[tuple[int, str]]:
    wanted = pl.concat([firsts + offset for offset in range(_REACH + 1)]).unique().sort()
    before = 0
    for stretch in stretches(chunks):
        count = stretch.text.count("\n") + (not stretch.text.endswith("\n"))
        here, wanted = wanted.filter(wanted <= before + count), wanted.filter(wanted > before + count)
        if len(here):
            by_number = stretch.lines().unique("line", keep="first", maintain_order=True)["text"]
            lines = by_number.gather(here - before - 1, null_on_oob=True).fill_null("")
            yield from zip(here, wrappers.without_prefix(lines), strict=True)
        if wanted.is_empty():
            return
        before += count


def _evidence(read: Telemetry, suspects: pl.Series) -> tuple[Joiner, Iterator[Place]]:
    intact = read.marks.filter(~pl.col("line").is_in(read.doubtful.implode()))
    used_kinds = intact["kind"].unique().head(_MOST_LINES)
    rows = read.kinds[used_kinds].cast({pl.Boolean: pl.Int8}).cast(pl.String).iter_rows(named=True)
    kinds: dict[int, Fields] = {
        kind: frozenset(pair for pair in row.items() if pair[1] is not None)
        for kind, row in zip(used_kinds, rows, strict=True)
    }
    pairs = intact.select("kind", following=pl.col("kind").shift(-1)).unique().iter_rows()
    successions = {(kinds[first], kinds[second]) for first, second in pairs if first in kinds and second in kinds}

    def neighbours(positions: pl.Series) -> Iterator[dict[str, int]]:
        inside = pl.select(pl.when(pl.lit(positions).is_between(0, intact.height - 1)).then(positions)).to_series()
        return intact.select(pl.all().gather(inside)).iter_rows(named=True)

    def place(before: dict[str, int], after: dict[str, int]) -> Place:
        keys = [key for key in PER_LINE_KEYS if before.get(key) is not None and after.get(key) is not None]
        between = tuple((key, before[key], after[key]) for key in keys if before[key] <= after[key])
        return Place(kinds.get(before["kind"]), kinds.get(after["kind"]), between)

    left, right = (intact["line"].search_sorted(suspects, side).cast(pl.Int64) for side in ("left", "right"))
    return Joiner(kinds.values(), successions), map(place, neighbours(left - 1), neighbours(right))
