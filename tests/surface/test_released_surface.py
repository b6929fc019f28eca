"""Names may be added to the public surface, never lost."""

import json
from pathlib import Path

import pytest
from surface import surface

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())


def breaks(released, today):
    """The parameters for which a call that worked no longer does, or now means something else."""
    before, now = ({text.split()[0]: text.split(maxsplit=2)[1:] for text in side} for side in (released, today))
    positional = [name for name, (kind, _) in before.items() if "POSITIONAL" in kind]
    moved = [name for index, name in enumerate(positional) if list(now)[index : index + 1] != [name]]
    lost = [name for name in before if name not in now]
    changed = [
        name
        for name, (kind, default) in now.items()
        if (name in before and before[name][1] not in ("required", default))
        or (name in before and before[name][0] not in (kind, "KEYWORD_ONLY"))
        or (name not in before and default == "required" and not kind.startswith("VAR"))
    ]
    return sorted({*moved, *lost, *changed})


@pytest.mark.parametrize(
    ("today", "broken"),
    [
        (lambda a, b=1, c=2, *, d=3: None, []),
        (lambda b, a=1: None, ["a", "b"]),
        (lambda a, b=2: None, ["b"]),
        (lambda a, *, b=1: None, ["b"]),
        (lambda a, b=1, *, c: None, ["c"]),
        (lambda a: None, ["b"]),
    ],
)
def test_the_guard_tells_an_addition_from_a_break(today, broken):
    assert breaks(surface.parameters(lambda a, b=1: None), surface.parameters(today)) == broken


def test_every_name_is_still_exported():
    assert set(RELEASED["names"]) <= set(surface.names())


@pytest.mark.parametrize("name", RELEASED["names"])
def test_calls_keep_working(name):
    today = surface.members(name)
    for member, released in RELEASED["names"][name].items():
        assert member in today
        assert released is None or breaks(released, today[member]) == [], member


@pytest.mark.parametrize("part", ["flags", "columns"])
def test_nothing_is_lost(part):
    today = getattr(surface, part)()
    lost = {name: sorted(set(items) - set(today.get(name, ()))) for name, items in RELEASED[part].items()}
    assert {name: items for name, items in lost.items() if items} == {}


@pytest.mark.parametrize("label", RELEASED["json"])
def test_json_keeps_its_keys(label):
    assert set(RELEASED["json"][label]) - set(surface.json_keys(surface.JSON_COMMANDS[label])) == set()


def test_codes_keep_their_spelling():
    assert set(RELEASED["codes"]) - surface.words_in_source() == set()
