"""Sentences that hold commands. A browser would break a line at any hyphen, also in `--n-cpu-moe`."""

import re

from markupsafe import Markup

from moetrace.safe_text import printable

_UNBROKEN = re.compile(r"((?<!\S)--?[A-Za-z][^\s]*(?: [^\s-]\S{0,7}(?!\S))?|(?<!\S)\S+(?:-|,[A-Za-z])\S*)")
_LONGEST_UNBROKEN = 34  # characters that fit a phone's line
_QUOTED = re.compile(r"`([^`]+)`")
# A message may quote an input, whose backticks must stay. So only what starts like a command is taken for one.
_COMMAND = re.compile(
    r"`((?:moetrace|llama-|moe-|nsys|ncu|certificate|--?[A-Za-z]|\"[a-z]|[A-Z]+_[A-Z]|[a-z]+[_=])[^`]*)`"
)


def words(text: str) -> Markup:
    """Escaped, with each flag and its value kept on one line."""
    pieces = _UNBROKEN.split(printable(text))
    pieces[1::2] = map(_word, pieces[1::2])
    return Markup("").join(pieces)


def _word(word: str) -> Markup:
    """A long one breaks only if it is wider than the line, and then after a comma if it has one."""
    if len(word) <= _LONGEST_UNBROKEN:
        return Markup('<span class="word">{}</span>').format(word)
    return Markup('<span class="long-word">{}</span>').format(Markup(",<wbr>").join(word.split(",")))


def prose(text: str, own: bool = False) -> Markup:
    """Commands between backticks become code. In this program's `own` words, all between backticks does."""
    pieces = [words(piece) for piece in (_QUOTED if own else _COMMAND).split(text)]
    pieces[1::2] = (Markup("<code>{}</code>").format(piece) for piece in pieces[1::2])
    return Markup("").join(pieces)
