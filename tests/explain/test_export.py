import json
import resource
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import polars as pl
import pytest

import moetrace
from moetrace.loading.capture import FRAME_NAMES


@pytest.fixture
def exported(cli, capture_folder, tmp_path):
    assert cli("export", capture_folder("mixed-types-flag-true"), "--out", tmp_path / "out").status == 0
    return tmp_path / "out"


@pytest.mark.parametrize("name", ["f16-layer", "graph-level-trace", "upstream-q4km", "expert-cache", "llama-bench"])
def test_an_export_reopens_the_same(capture_folder, tmp_path, name):
    capture = moetrace.load(capture_folder(name))
    moetrace.export(capture, tmp_path)
    reopened = moetrace.load(tmp_path)
    assert moetrace.explain(reopened) == moetrace.explain(capture)
    for frame in FRAME_NAMES:
        assert getattr(reopened, frame).equals(getattr(capture, frame)), frame
        assert pl.read_parquet(tmp_path / f"{frame}.parquet").equals(getattr(capture, frame)), frame


def test_other_files_are_never_overwritten(cli, capture_folder, tmp_path):
    (tmp_path / "events.parquet").write_text("mine")
    assert cli("export", capture_folder("mixed-types"), "--out", tmp_path).status == 2
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("events.parquet", "mine")]


def test_an_interrupted_export_leaves_nothing(capture_folder, tmp_path, monkeypatch):
    capture, write = moetrace.load(capture_folder("mixed-types")), pl.DataFrame.write_parquet

    def interrupted(frame, file):
        write(frame, file)
        if file.name.endswith("steps.parquet"):
            raise KeyboardInterrupt

    monkeypatch.setattr(pl.DataFrame, "write_parquet", interrupted)
    with pytest.raises(KeyboardInterrupt):
        moetrace.export(capture, tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("lost", ["moetrace-export.json", "kernels.parquet"])
def test_a_partial_export_is_not_read_as_whole(cli, exported, lost):
    (exported / lost).unlink()
    result = cli("explain", exported)
    assert result.status == 2
    assert "export" in result.err.replace(str(exported), "")


def test_a_flipped_bit_is_noticed(cli, exported):
    content = bytearray((exported / "decisions.parquet").read_bytes())
    content[200] ^= 1
    (exported / "decisions.parquet").write_bytes(content)
    assert "decisions.parquet: this part of the export is damaged" in cli("explain", exported).err


def test_a_later_format_is_refused(cli, exported):
    (exported / "moetrace-export.json").write_text(json.dumps({"moetrace_export": 2}))
    assert "needs a newer moetrace" in cli("explain", exported).err


def test_only_dispatch_settings_are_kept(cli, database, tmp_path):
    path = database("mixed-types")
    rows = [
        ("PROCESS_0:ENVIRONMENT_VARIABLE", 'HF_TOKEN="hunter2"'),
        ("PROCESS_0:ARGUMENT_90", "--api-key"),
        ("PROCESS_0:ARGUMENT_91", "hunter2"),
        ("PROCESS_0:ARGUMENT_92", "--api-key=hunter2"),
    ]
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executemany("INSERT INTO META_DATA_CAPTURE VALUES (?, ?)", rows)
    cli("export", path, "--env", "OTHER=hunter2", "--out", tmp_path / "out")
    texts = [
        str(pl.read_parquet(file).select(pl.col(pl.String)).rows()) for file in (tmp_path / "out").glob("*.parquet")
    ]
    assert any("DFLASH_MMID_TELEMETRY" in text for text in texts)
    assert not any("hunter2" in text or str(tmp_path) in text for text in texts)


def test_what_a_killed_export_left_is_named_and_written_over(cli, capture_folder, tmp_path):
    for name in (".moetrace-export.json", "sources.parquet", "events.parquet"):
        (tmp_path / name).write_text("PAR1")
    assert "the export did not finish" in cli("explain", tmp_path).err
    assert cli("export", capture_folder("graph-churn"), "--out", tmp_path).status == 0
    assert moetrace.load(tmp_path).executions.height == 256


def test_termination_leaves_nothing(cli, capture_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("moetrace.loading.exports.zlib.crc32", lambda _: signal.raise_signal(signal.SIGTERM))
    assert cli("export", capture_folder("graph-churn"), "--out", tmp_path).status == 143
    assert not list(tmp_path.iterdir())


def test_a_lack_of_room_is_named_and_leaves_nothing(capture_folder, tmp_path):
    log = next(capture_folder("graph-churn").glob("stderr.log*"))
    done = subprocess.run(
        [sys.executable, "-m", "moetrace", "export", log, "--out", tmp_path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (2, f"moetrace: {tmp_path}: File too large; nothing was exported\n")
    assert not list(tmp_path.iterdir())
