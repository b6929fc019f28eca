"""Real logs of llama.cpp and ik_llama.cpp on an H100, and changed copies of them."""

from functools import cache
from pathlib import Path

import moetrace
from moetrace.parsers.text import read_text

_DATA = Path(__file__).with_name("data")
_EXAMPLES = Path(__file__).parents[2] / "app" / "examples"
_SHIPPED = {"cpu-experts": "host-experts", "cpu-experts-pinned": "host-experts-pinned"}


def path(name):
    return _EXAMPLES / _SHIPPED[name] / "stderr.log.xz" if name in _SHIPPED else _DATA / f"{name}.log.xz"


def text(name, *changes):
    """Each change is a text that the log has, and what takes its place."""
    whole = read_text(path(name))
    for old, new in changes:
        assert old in whole
        whole = whole.replace(old, new)
    return whole


@cache
def explained(name):
    return moetrace.explain(path(name))


def state(explanation, feature):
    verdict = explanation[feature]
    return " ".join([verdict.state, *(blocker.code for blocker in verdict.blockers)])


def codes(records):
    return [record.code for record in records]
