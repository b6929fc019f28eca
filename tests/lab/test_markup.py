import pytest
from lab.hostile import KERNEL, shown
from markupsafe import Markup

from moetrace.pages.markup import prose
from moetrace.render.shown_text import shortened, told_apart


def test_a_command_becomes_code_whose_flags_do_not_break():
    assert prose("Run `moetrace x --n-cpu-moe 8`.") == (
        'Run <code>moetrace x <span class="word">--n-cpu-moe 8</span></code>.'
    )


@pytest.mark.parametrize("text", [KERNEL, "a,b=1,c 1,024 <b>-x</b> `--a<i>"])
def test_quoted_text_stays_as_it_is(text):
    assert Markup(prose(text)).striptags() == shown(text)


def test_shortening_keeps_the_end():
    assert shortened("a-very-long-name-of-a-log.txt:1234", 20) == "a-very-long-na…:1234"


def test_names_lose_only_what_all_share():
    assert told_apart(["op(m=1,n=2)", "op(m=1,n=3)"], 5) == ({"op(m=1,n=2)": "n=2", "op(m=1,n=3)": "n=3"}, "op m=1")
    for names in (["op(m=1,n=2)"], ["a b", "b a"], ["a b", "a b c"]):
        assert told_apart(names, 1) == ({name: name for name in names}, "")
