"""recording-v1.tar.xz is never recorded anew: every later version must still read it."""

import json
import tarfile
from pathlib import Path

import pytest

import moetrace


@pytest.fixture
def recording(tmp_path):
    with tarfile.open(Path(__file__).with_name("recording-v1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_format_1_is_read(recording):
    capture = moetrace.load(recording)
    executions = capture.executions.lazy().collect()
    assert executions["gpu_ns"].count() == len(executions) == 24
    assert set(capture.settings.filter(name="DFLASH_MMID_GROUPED")["value"]) == {"true"}
    assert {verdict.feature: verdict.state for verdict in moetrace.explain(capture).verdicts}["grouped"] == "dormant"


@pytest.mark.parametrize(
    ("change", "message"), [({"complete": False}, "did not finish"), ({"moetrace_recording": 2}, "newer moetrace")]
)
def test_an_unfinished_or_newer_recording_is_refused(cli, recording, change, message):
    manifest = recording / "recording.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    outcome = cli("explain", recording)
    assert outcome.status == 2
    assert message in outcome.err
