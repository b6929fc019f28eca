"""trial-v1.tar.xz is never made anew: every later version must still read it."""

import json
import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def trial(tmp_path):
    with tarfile.open(Path(__file__).with_name("trial-v1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_format_1_is_read(cli, trial):
    narrow, refused = json.loads(cli("compare", trial, "--json").out)["arms"]
    assert (narrow["args"], narrow["rows"][0]["name"]) == (["-ub", "2"], "pp64")
    assert narrow["rows"][0]["speedup"] == pytest.approx(0.630, abs=0.001)
    assert refused["failure"].endswith("invalid parameter for argument: --bad")


@pytest.mark.parametrize(("change", "message"), [({"moetrace_trial": 2}, "newer moetrace"), ({"arms": []}, "damaged")])
def test_a_newer_or_damaged_trial_is_refused(cli, trial, change, message):
    manifest = trial / "trial.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    outcome = cli("compare", trial)
    assert outcome.status == 2
    assert message in outcome.err
