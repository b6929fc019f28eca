"""A line that another writer split, or that was cut, gives the clean result or is reported. It is never misread."""

import random

import polars as pl
import pytest
from inputs import forms
from inputs.forms import assert_same

import moetrace
from moetrace.parsers.log.reader import read_log

pytestmark = pytest.mark.slow

TAG = "[dflash-mmid]"
WRITERS = {
    "a line": "srv  log_server_r: request: GET /health 127.0.0.1 200\n",
    "a line with a timestamp": "6.01.234.567 I slot release: id  0 | task 1\n",
    "several lines": " Sure!\n\nHere are 2\n1\n- ",
    "logfmt": "time=2026-07-20T10:00:00Z level=INFO msg=ready\n",
    "a line break": "\n",
}


def split(text, insertion, seed, every=7):
    """Splits some telemetry lines, each at a place of its own."""
    chance = random.Random(seed)

    def damage(line, index):
        cut = chance.randrange(1, len(line) + 1) if TAG in line and index % every == seed % every else None
        return line if cut is None else line[:cut] + insertion + line[cut:]

    return forms.each(damage)(text)


def events(text):
    log = read_log([text], "log")
    return log.events().drop("line"), log.unread.height


@pytest.mark.parametrize("name", ["fork", "flag-off"])
@pytest.mark.parametrize("writer", ["a line", "a line with a timestamp", "logfmt", "a line break"])
def test_halves_are_joined(writer, name, sample, clean, load_text):
    assert_same(load_text(split(sample(name), WRITERS[writer], seed=1)), clean(name), lines=False)


@pytest.mark.parametrize("name", ["flag-off", "own"])
@pytest.mark.parametrize("writer", WRITERS)
def test_no_place_of_a_split_gives_a_wrong_line(writer, name, sample):
    expected, _ = events(sample(name))
    for seed in range(3):
        found, unread = events(split(sample(name), WRITERS[writer], seed))
        assert found.join(expected, on=found.columns, how="anti", nulls_equal=True).rows() == []
        assert found.height + unread >= expected.height
        assert found.height >= 0.95 * expected.height


@pytest.mark.parametrize("collector", ["docker json", "journald", "kubernetes node", "docker compose"])
def test_halves_behind_a_collectors_prefix(collector, sample, clean, load_text):
    damaged = forms.COLLECTORS[collector](split(sample("fork"), WRITERS["a line"], seed=2))
    assert_same(load_text(damaged), clean("fork"), lines=False)


@pytest.mark.parametrize(("width", "at_words"), [(80, False), (50, False), (120, True), (79, True)])
def test_every_line_wrapped_by_a_terminal(width, at_words, sample, clean, load_text):
    assert_same(load_text(forms.wrapped(width, at_words)(sample("flag-off"))), clean("flag-off"), lines=False)


def test_the_line_that_came_between_is_read_too(sample, clean, load_text):
    lines = sample("fork").splitlines(keepends=True)
    lines[140] = lines[140][:60] + lines.pop(141) + lines[140][60:]
    message = lines.pop(next(index for index, line in enumerate(lines) if "load time" in line))
    lines[300] = lines[300][:50] + message + lines[300][50:]
    assert_same(load_text("".join(lines)), clean("fork"), lines=False)


def test_a_token_inside_a_line(sample, clean, load_text):
    text = sample("flag-off").replace("ne11=8 width=32", "ne11=8 wid Helloth=32", 1)
    text = text.replace("gate-2 type=q8_0 ne11=1 width=32", "ga Hellote-2 type=q8_0 ne11=1 width=32", 1)
    assert_same(load_text(text.replace("reason=flag_off\n", "reason=flag_offHello\n", 1)), clean("flag-off"))


def test_halves_in_two_chunks(sample):
    text = sample("fork")
    cut = text.index("mmvq_ok", len(text) // 2)
    log = read_log([text[:cut] + WRITERS["a line"], text[cut:]], "log")
    assert log.events().drop("line").equals(events(text)[0])


def test_a_number_in_doubt_is_not_guessed():
    head, tail = (
        f"{TAG} event=graph name=out type=q4_K ne11=1 width=1",
        " mmvq_max=16 mmvq_ok=1 mmq_ok=1 node_eligible=1",
    )
    found, unread = events(f"{head}6 apples\n{tail}\n")
    assert (found.height, unread) == (0, 2)


def test_a_word_of_a_later_fork_is_not_mended(sample):
    found, unread = events(sample("fork").replace("path=mmq\n", "path=mmq_v2\n\n", 3))
    assert (found.filter(path="mmq_v2").height, unread) == (3, 0)


@pytest.mark.parametrize("kept", [slice(0, 70), slice(70, None)])
def test_a_lost_half_is_reported(kept, sample, load_text):
    lines = sample("fork").splitlines()
    lines[199] = lines[199][kept]
    (warning,) = moetrace.explain(load_text("\n".join(lines))).warnings
    assert warning.code == "unread_lines"
    assert "split by another writer): line 200." in warning.message


@pytest.mark.parametrize(("name", "word"), [("flag-off", "reason="), ("own", "path=")])
def test_a_last_line_cut_anywhere_is_left_out_with_a_warning(name, word, sample):
    *before, last = [line for line in sample(name).splitlines(keepends=True) if word in line][-2:]
    expected, _ = events("".join(before))
    for end in [*range(2, len(last) - 1, 9), *range(len(last) - 19, len(last) - 1, 2), len(last) - 2]:
        log = read_log(["".join(before) + last[:end]], "log")
        assert log.cut, last[:end]
        assert log.events().drop("line").equals(expected)


@pytest.mark.parametrize("form", ["crlf", "docker json", "docker -t", "powershell"])
def test_a_cut_file_gives_the_result_of_its_whole_lines(form, sample, load_text):
    saved = (forms.COLLECTORS | forms.TERMINALS | forms.ENCODINGS)[form]
    lines = sample("fork").splitlines(keepends=True)
    whole, longer = saved("".join(lines[:400])), saved("".join(lines[:401]))
    capture = load_text(longer[: len(whole) + 71])
    assert capture.executions.equals(load_text(whole).executions)
    assert capture.notes.filter(pl.col("code") == "cut_log").height == 1


@pytest.mark.parametrize(
    ("printed", "damaged"),
    [
        ("reason=flag_off\n", "reason=flag_offs\n"),
        ("event=graph name=ffn_moe_up-1", "event=grHelloaph name=ffn_moe_up-1"),
        ("variant=moe", "variant=m_Koe"),
        ("width=8 mmvq_max", "width=81 mmvq_max"),
        ("width=8 pairs=64 var", "width=8 pairs=640 var"),
        (" ne11=1 width=4", " width=9 ne11=1 width=4"),
    ],
)
def test_a_programs_text_that_cannot_be_taken_out_is_reported(printed, damaged, sample):
    expected, _ = events(sample("flag-off"))
    head, tail = sample("flag-off")[:20_000], sample("flag-off")[20_000:]
    found, unread = events(head + tail.replace(printed, damaged, 1))
    assert found.join(expected, on=found.columns, how="anti", nulls_equal=True).rows() == []
    assert (found.height + unread, unread <= 1) == (expected.height, True)
    assert printed in tail
