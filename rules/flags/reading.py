"""From the words of a command line to settings and typed options."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from moetrace.rules.errors import MoetraceError
from moetrace.rules.flags.options import Options
from moetrace.rules.flags.table import BY_SPELLING, BY_VARIABLE, Flag
from moetrace.rules.flags.values import FALSE_WORDS, TRUE_WORDS

_SWITCH_VALUE = re.compile("|".join((*TRUE_WORDS, *FALSE_WORDS, "auto", "[01](,[01])+")), re.IGNORECASE)
_NEGATIVE = re.compile(r"-\d+")
_LLAMA_PROGRAM = re.compile(
    r"(.*[/\\])?llama-(server|cli|completion|[a-z-]*bench|perplexity|speculative\S*|run)(\.exe)?"
)
_BENCH_LIST = re.compile(r"\d+([-+*,]\d+)+")
# Their values are free text, which may itself look like a flag.
_TEXT_FLAGS = frozenset(
    {"-p", "--prompt", "-sys", "--system-prompt", "-r", "--reverse-prompt", "--in-prefix", "--in-suffix"}
    | {"--api-key", "-hft", "--hf-token", "-a", "--alias"}
)
_LISTS = ("overrides", "draft_overrides")
HIDDEN = "..."


@dataclass(frozen=True)
class Setting:
    """A listed flag or variable. `text` is its value as written, "1" for a bare switch; `at` are its words' places."""

    flag: Flag
    text: str
    at: range = range(0)

    @property
    def name(self) -> str:
        return self.flag.name

    @property
    def kept_text(self) -> str:
        """The value as it may be stored."""
        return HIDDEN if self.flag.private else self.text

    @property
    def words(self) -> tuple[str, ...]:
        if self.name.isupper():
            return (f"{self.name}={self.text}",)
        return (self.name,) if not self.flag.arity and self.text == "1" else (self.name, self.text)


@dataclass(frozen=True)
class Reading:
    """`unknown` flags are not listed; `foreign` ones are, but this producer or build lacks them. Neither is read."""

    settings: tuple[Setting, ...] = ()
    unknown: tuple[str, ...] = ()
    foreign: tuple[str, ...] = ()

    @property
    def options(self) -> Options:
        return options_of((setting.name, setting.text) for setting in self.settings)


def read_flags(words: Sequence[str], producer: str | None = None, build: int | None = None) -> Reading:
    """Flags that a user typed, and `NAME=VALUE` for variables. A value that the program would refuse is refused."""
    settings, unknown, foreign = [], [], []
    for word, setting in _scan(words, 0):
        if setting is None:
            unknown.append(word)
        elif not setting.flag.exists_in(producer, build):
            foreign.append(word)
        else:
            try:
                setting.flag.read(setting.text)
            except ValueError as takes:
                given = f", not {setting.text!r}" if setting.text else ""
                raise MoetraceError(f"{word} takes {takes}{given}") from None
            settings.append(setting)
    return Reading(tuple(settings), tuple(unknown), tuple(foreign))


def pick_flags(command: Sequence[str], environment: Mapping[str, str] | None = None) -> tuple[Setting, ...]:
    """The listed variables and then the listed flags of a whole command. Nothing else is kept, and nothing is refused.

    Flags before a llama program belong to its wrapper, as in `taskset -c 0 llama-server`.
    """
    start = next((place for place, word in enumerate(command) if _LLAMA_PROGRAM.fullmatch(word)), 0)
    variables = [
        Setting(flag, text) for name, flag in BY_VARIABLE.items() if (text := (environment or {}).get(name)) is not None
    ]
    assigned = [setting for _, setting in _scan(command[:start], 0) if setting and "=" in command[setting.at.start]]
    flags = [setting for _, setting in _scan(command, start) if setting]
    return tuple(setting for setting in (*variables, *assigned, *flags) if _plausible(setting))


def names_llama_program(command: Sequence[str]) -> bool:
    """If not, a script may add flags that the command does not show."""
    return any(map(_LLAMA_PROGRAM.fullmatch, command))


def with_flags(command: Sequence[str], words: Sequence[str], drop: Iterable[str] = ()) -> list[str]:
    """The command with `words` in place of its own flags for the same options, and without the flags in `drop`."""
    replaced = {setting.flag.option for _, setting in _scan(words, 0) if setting}
    dropped = {BY_SPELLING[name].name for name in drop if name in BY_SPELLING}
    gone = {
        place
        for setting in pick_flags(command)
        if setting.flag.option in replaced or setting.name in dropped
        for place in setting.at
    }
    return [*(word for place, word in enumerate(command) if place not in gone), *words]


def options_of(settings: Iterable[tuple[str, str]]) -> Options:
    """From pairs of flag or variable and value, in order. Others, and llama-bench's lists, are passed over."""
    found: dict[str, Any] = {}
    for name, text in settings:
        flag = BY_SPELLING.get(name) or BY_VARIABLE.get(name)
        if flag is None or not _reads(flag, text) or (value := flag.read(text)) is None:
            continue
        found[flag.option] = found.get(flag.option, ()) + value if flag.option in _LISTS else value
    return Options(**found)


def _scan(words: Sequence[str], place: int) -> Iterator[tuple[str, Setting | None]]:
    """Each flag as it was spelled, with its setting if it is listed. An unlisted flag's values are passed over."""
    after_unlisted = False
    while place < len(words):
        word, start = words[place], place
        place += 1
        name, equals, text = word.partition("=")
        spelling = name.replace("_", "-") if name.startswith("--") else name
        flag = BY_SPELLING.get(spelling) if name.startswith("-") else BY_VARIABLE.get(name) if equals else None
        if flag is None:
            is_flag = _is_flag(word)
            if is_flag or not after_unlisted:
                yield name, None
            after_unlisted = is_flag or (after_unlisted and not equals)
            place += word in _TEXT_FLAGS
            continue
        after_unlisted = False
        if not equals:
            following = words[place] if place < len(words) else None
            if following is not None and (
                not _is_flag(following) if flag.arity else _SWITCH_VALUE.fullmatch(following)
            ):
                text, place = following, place + 1
            elif not flag.arity:
                text = "1"
        yield name, Setting(flag, text, range(start, place))


def _is_flag(word: str) -> bool:
    return word.startswith("-") and not _NEGATIVE.fullmatch(word)


def _reads(flag: Flag, text: str) -> bool:
    try:
        flag.read(text)
    except ValueError:
        return False
    return True


def _plausible(setting: Setting) -> bool:
    flag, text = setting.flag, setting.text
    return _reads(flag, text) or bool(_BENCH_LIST.fullmatch(text)) or all(_reads(flag, one) for one in text.split(","))
