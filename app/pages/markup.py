"""Sentences that hold commands. A browser would break a line at any hyphen, also in `--n-cpu-moe`."""

import re

from markupsafe import Markup, escape

from moetrace.safe_text import printable

_UNBROKEN = re.compile(r"((?<!\S)--?[A-Za-z][^\s]*(?: [^\s-]\S{0,7}(?!\S))?|(?<!\S)\S+-\S+)")
_QUOTED = re.compile(r"`([^`]+)`")
# A message may quote an input, whose backticks must stay. So only what starts like a command is taken for one.
_COMMAND = re.compile(r"`((?:moetrace|llama-|moe-|nsys|ncu|certificate|--?[a-z]|[A-Z]+_[A-Z]|[a-z]+[_=])[^`]*)`")


def words(text: str) -> Markup:
    """Escaped, with each flag and its value kept on one line, and a place to break after each comma."""
    pieces = [escape(piece) for piece in _UNBROKEN.split(printable(text))]
    pieces[1::2] = (Markup('<span class="word">{}</span>').format(piece) for piece in pieces[1::2])
    return Markup(re.sub(r"(?<=[^\s\d]),(?=\S)|,(?=[A-Za-z])", ",<wbr>", "".join(pieces)))


def prose(text: str, own: bool = False) -> Markup:
    """Commands between backticks become code. In this program's `own` words, all between backticks does."""
    pieces = [words(piece) for piece in (_QUOTED if own else _COMMAND).split(text)]
    pieces[1::2] = (Markup("<code>{}</code>").format(piece) for piece in pieces[1::2])
    return Markup("").join(pieces)
