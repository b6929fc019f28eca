"""tune-v1.tar.xz is never made anew: every later version must still read it.

It is a tuning on an H100, without the routing of two loads. The two tune-v1-answer files are what it gave then.
"""

import json
import tarfile
from pathlib import Path

import pytest

from moetrace import MoetraceError
from moetrace.api.tuning import Tuning
from moetrace.render.terminal import Style
from moetrace.render.tune_text import render
from moetrace.trial.programs import Program
from moetrace.tuning.choosing import Chooser
from moetrace.tuning.folder import open_tuning
from moetrace.tuning.learning import Recordings

ANSWER = Path(__file__).with_name("tune-v1-answer")


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(Path(__file__).with_name("tune-v1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_format_1_still_gives_its_answer(stored):
    folder = open_tuning(stored)
    tuning = Tuning(folder, Program("server", (), ("llama-server",), tuple(folder.command[1:])), Recordings(folder))
    answer, earlier = tuning.to_dict(), json.loads(ANSWER.with_suffix(".json").read_text())
    for key in ("command", "env", "loads", "before", "after", "context_filled", "free_vram_mib"):
        assert answer[key] == pytest.approx(earlier[key])
    assert answer["reached"]["prompt"]["link_gb_s"] <= folder.link_gb_s
    screen = " ".join(render(tuning, [], Style()).split())
    assert "--loads" not in screen
    for line in ANSWER.with_suffix(".txt").read_text().splitlines():
        if not line.startswith(("--allow", "Saved")):
            assert " ".join(line.split()) in screen


def test_a_tuning_goes_on_from_a_load_that_left_too_little_vram(stored):
    folder = open_tuning(stored)
    del folder.loads[2:]
    chooser = Chooser(folder, Recordings(folder).timed)
    assert chooser.is_tight(folder.loads[1])
    tuning = Tuning(folder, Program("server", (), ("llama-server",), ()), Recordings(folder))
    assert "give more --loads" in render(tuning, [], Style())
    options = chooser.choices()[0].wish.options()
    assert (options.n_ubatch, options.moe_cache_mib <= 3840) == (2048, True)  # 3,712 left 380 MiB free


@pytest.mark.parametrize(("change", "message"), [({"moetrace_tune": 2}, "newer moetrace"), ({"loads": 1}, "damaged")])
def test_a_newer_or_damaged_tuning_is_refused(stored, change, message):
    manifest = stored / "tune.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(MoetraceError, match=message):
        open_tuning(stored)
