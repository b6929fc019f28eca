"""`explain` on recordings from a GPU: it names the planted cause, and nothing false."""

import json
import re
import shutil

import pytest
from runtime.planted import ALL, CACHE, DISPATCH

_ADDED_FIELDS = re.compile(r"(?m) layer=\d+ device=.*|^moetrace: settings.*\n")


@pytest.fixture
def verdicts(cli):
    def explain(*inputs):
        outcome = cli("explain", "--json", *inputs)
        assert outcome.status == 0, outcome.err
        return {verdict["feature"]: verdict for verdict in json.loads(outcome.out)["verdicts"]}

    return explain


def codes(verdict, *bases):
    return {blocker["code"] for blocker in verdict["blockers"] if not bases or blocker["basis"] in bases}


def truth(name):
    return [(feature, text.split()[0], text.split()[1:]) for feature, text in ALL[name].verdicts.items()]


def assert_names_the_cause_and_nothing_false(found, name):
    for feature, state, true_codes in truth(name):
        assert found[feature]["state"] == state, feature
        assert set(true_codes[:1]) <= codes(found[feature]) <= set(true_codes), feature


def as_the_fork_prints_it(recording, folder):
    log = _ADDED_FIELDS.sub("", (recording / "stderr.log").read_text())
    assert not re.search(r" (id|step|failed|forced)=", log)
    (folder / "stderr.log").write_text(log)
    return folder


@pytest.mark.parametrize("name", [*DISPATCH, *CACHE])
@pytest.mark.slow
def test_the_whole_recording_gives_every_true_code(verdicts, planted, name):
    found = verdicts(planted / name)
    for feature, state, true_codes in truth(name):
        assert (found[feature]["state"], codes(found[feature])) == (state, set(true_codes)), feature
        assert not codes(found[feature], "suspected"), feature


@pytest.mark.parametrize("name", [name for name in DISPATCH | CACHE if name != "json-lines"])
@pytest.mark.parametrize("with_trace", [False, True], ids=["log", "log-and-trace"])
@pytest.mark.slow
def test_without_our_added_fields(verdicts, planted, tmp_path, name, with_trace):
    as_the_fork_prints_it(planted / name, tmp_path)
    if with_trace:
        shutil.copy(planted / name / "trace.sqlite", tmp_path)
    assert_names_the_cause_and_nothing_false(verdicts(tmp_path), name)


@pytest.mark.parametrize("name", [*DISPATCH, *CACHE])
@pytest.mark.slow
def test_the_trace_alone_gives_nothing_false(verdicts, planted, name):
    found = verdicts(planted / name / "trace.sqlite")
    for feature, state, true_codes in truth(name):
        assert found[feature]["state"] in (state, "unknown"), feature
        assert codes(found[feature], "logged", "derived") <= set(true_codes), feature
