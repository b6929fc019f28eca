"""Joins the halves of one telemetry line that another writer, or a terminal's width, has split.

Nothing marks where the other writer's text begins. So every cut of the first half is tried with every possible second
half, and a result stands only if it is the one line that the grammar and the rest of the log allow.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, product

from moetrace.parsers.log.telemetry import FIELDS, KNOWN_WORDS, PER_LINE_KEYS, USUAL_NAME
from moetrace.rules.ggml_types import TYPES

Fields = frozenset[tuple[str, str]]  # of a line, without the keys that differ on every line

_KEY = "|".join(FIELDS)
_PAIR = re.compile(rf" (name(?==.* type=)|{_KEY})=((?<= name=).*(?= type=)|\S*)")
_LEADING_PAIRS = re.compile(rf"\]?( name=.*?(?= type=)| (?:name|{_KEY})=\S*)*")
_TRAILING_PAIRS = re.compile(rf"( (?:name|{_KEY})=\S*)(?: (?:{_KEY})=\S*)*$")
_USUAL_START = re.compile(rf"\] event=(?:mmvq|\w+ name=(?:{USUAL_NAME})) type=")
_NAME_AND_TYPE = re.compile(r"(?: name=.{0,90})? type=\S{0,40}")
_LONGEST_KEY, _LONGEST_NAME = 16, 70
_SHORTEST_REST, _LONGEST_REST = 5, 400
_MOST_WRAPS = 4
_MOST_TRIES = 3_000_000  # a few seconds; lines beyond are reported as unread


@dataclass(frozen=True)
class Place:
    """The intact lines before and after a split one, and the values that each of `PER_LINE_KEYS` may have between."""

    before: Fields | None
    after: Fields | None
    between: tuple[tuple[str, int, int], ...]


@dataclass(frozen=True)
class Joined:
    """`foreign` is the other writer's text, and `used` the indices of the following lines that held the rest."""

    text: str
    foreign: str = ""
    used: tuple[int, ...] = ()


class Joiner:
    """Made from the intact lines of a log, and from which of them follow each other."""

    def __init__(self, intact: Iterable[Fields], successions: set[tuple[Fields, Fields]]) -> None:
        self._seen = {pair for fields in intact for pair in fields}
        self._successions = successions
        self._grammar = _grammar(self._seen)
        self._tries = 0

    def is_whole(self, text: str) -> bool:
        return bool(self._grammar.fullmatch(text)) and _adds_up(dict(_PAIR.findall(text)))

    def join(self, head: str, following: Sequence[str], place: Place) -> list[Joined]:
        """What the line may have been: one answer, several if it is in doubt, or none. `head` follows the tag."""
        if self._tries > _MOST_TRIES:
            return []
        ways = (
            chain(_before_foreign_text(head, following), _with_lines(head, following)),
            _with_ends_of_lines(head, following),
            _around_insertion(head),
        )
        for way in ways:
            found: dict[str, Joined] = {}
            for joined in way:
                self._tries += 1
                better = joined.text not in found or len(joined.foreign) <= len(found[joined.text].foreign)
                if better and self.is_whole(joined.text) and _in_order(joined, place):
                    found[joined.text] = joined
            if found:
                return self._narrowed(list(found.values()), place)
        return []

    def _narrowed(self, candidates: list[Joined], place: Place) -> list[Joined]:
        """What is left in doubt is a number: `width=1` and `6:30 srv` read as `width=16` too."""
        widths = {pair for fields in (place.before, place.after) for pair in fields or () if pair[0] == "width"}
        tests: tuple[Callable[[Joined], bool], ...] = (
            lambda joined: {(place.before, fields := _fields(joined)), (fields, place.after)} <= self._successions,
            lambda joined: not joined.foreign,
            lambda joined: _fields(joined) <= self._seen,
            lambda joined: widths <= _fields(joined),
        )
        for test in tests:
            candidates = list(filter(test, candidates)) or candidates
        return candidates


def _in_order(joined: Joined, place: Place) -> bool:
    values = dict(_PAIR.findall(joined.text)) if place.between else {}
    expected = (bounds for bounds in place.between if bounds[0] == "step" or bounds[0] in values)
    return all(low <= int(values.get(key, -1)) <= high for key, low, high in expected)


def _fields(joined: Joined) -> Fields:
    return frozenset(pair for pair in _PAIR.findall(joined.text) if pair[0] not in PER_LINE_KEYS)


def _grammar(seen: set[tuple[str, str]]) -> re.Pattern[str]:
    """Stricter than the reader: keys in their order, and only words that are known or that the log has elsewhere."""

    def words(key: str, known: Iterable[str]) -> str:
        return "|".join(map(re.escape, {*known, *(value for name, value in seen if name == key)}))

    def numbers(keys: str) -> str:
        return "".join(f" {key}=(?:0|[1-9][0-9]{{0,11}})" for key in keys.split())

    name = f" name=(?:{USUAL_NAME}|{words('name', ['out'])})"
    kind = f" type=(?:{words('type', TYPES)})"
    reason = words("reason", KNOWN_WORDS["reason"])
    dispatch = f"dispatch{name}{kind}{numbers('ne11 width pairs n_experts top_k mmvq_max')}"
    dispatch += f" path=(?:{words('path', KNOWN_WORDS['path'])})"
    variant = f"single|grouped|(?:{words('variant', KNOWN_WORDS['variant'])}) reason=(?:{reason})"
    mmvq = f"mmvq{kind}{numbers('width pairs')} variant=(?:{variant})"
    graph = f"graph{name}{kind}{numbers('ne11 width mmvq_max')}"
    graph += " mmvq_ok=[01] mmq_ok=[01](?: rocmfp3_ok=[01])? node_eligible=[01]"
    gate = f"(?:{reason}|{words('failed', ['none'])})"
    own = f"{numbers('layer device rows k')}(?:{numbers('n_experts')})?(?: fused=[01])?(?: forced=1)?"
    own += f"(?: failed={gate}(?:,{gate})*)?(?:{numbers('id')})?{numbers('step')}"
    return re.compile(rf"\] event=(?:{dispatch}|{mmvq}|{graph})(?:{own}|{numbers('id')})?")


def _adds_up(values: Mapping[str, str]) -> bool:
    if "pairs" not in values:
        return True
    width, pairs = int(values["width"]), int(values["pairs"])
    return width > 0 and pairs == width * int(values.get("top_k", pairs // width))


def _cuts(head: str) -> range:
    """Where the producer's text may end: in the last pair that looks like its own, or in the key after that."""
    pairs = _LEADING_PAIRS.match(head)
    assert pairs
    reach = _LONGEST_NAME if (pairs[1] or "").startswith(" name=") else _LONGEST_KEY
    return range(max(pairs.start(1), 0), min(pairs.end() + reach, pairs.start(1) + 2 * _LONGEST_NAME, len(head)) + 1)


def _resumptions(line: str) -> range:
    """Where the producer's text may go on: near the pairs that end `line`, and not in its last few characters."""
    pairs = _TRAILING_PAIRS.search(line, max(len(line) - _LONGEST_REST, 0))
    start, end = pairs.span(1) if pairs else (len(line), len(line))
    return range(max(start - 2 * _LONGEST_KEY, 0), min(end, start + _LONGEST_NAME, len(line) - _SHORTEST_REST + 1))


def _with_lines(head: str, following: Sequence[str]) -> Iterator[Joined]:
    """The rest is a line of its own, or a few. Wrapping at a word, and journald, drop the blank at the break."""
    for cut, (index, line), blank in product(_cuts(head), enumerate(following), ("", " ")):
        if line.strip():
            yield Joined(head[:cut] + blank + line.rstrip(), head[cut:].strip(), (index,))
    for count in range(2, min(len(following), _MOST_WRAPS) + 1):
        for blanks in product(("", " "), repeat=count):
            rest = "".join(blank + line for blank, line in zip(blanks, following, strict=False))
            if following[count - 1].strip():
                yield Joined((head + rest).rstrip(), "", tuple(range(count)))


def _with_ends_of_lines(head: str, following: Sequence[str]) -> Iterator[Joined]:
    """The rest follows an unknown prefix, or more of the other writer's text."""
    for index, line in enumerate(map(str.rstrip, following)):
        for cut, start in product(_cuts(head), _resumptions(line)):
            yield Joined(head[:cut] + line[start:], head[cut:] + line[:start], (index,))


def _around_insertion(head: str) -> Iterator[Joined]:
    """The other writer's text had no line break. In a name or a type, it leaves the pairs looking whole."""
    words = _NAME_AND_TYPE.search(head)
    in_words = combinations(range(words.start(), words.end() + 1), 2) if words else ()
    for cut, start in chain(product(_cuts(head), _resumptions(head.rstrip())), in_words):
        text = head[:cut] + head[start:].rstrip()
        if cut < start and "=" in head[start:] and _USUAL_START.match(text):
            yield Joined(text, head[cut:start])


def _before_foreign_text(head: str, following: Sequence[str]) -> Iterator[Joined]:
    """The line is whole. Its own line break comes later as an empty line, or else its last value plainly ends."""
    late_break = any(not line.strip() for line in following)
    for cut in _cuts(head):
        goes_on = r"[0-9.]| [\w.-]+=" if head[cut - 1 : cut].isdigit() else r"[a-z0-9_]| [\w.-]+="
        ends = not re.match(goes_on, head[cut:])
        if ends or (late_break and not re.match(rf"_| (?:{_KEY})=", head[cut:])):
            yield Joined(head[:cut], head[cut:])
