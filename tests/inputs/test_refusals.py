"""What cannot be read gets one line with the file and the cause, and exit status 2."""

import gzip
import io
import lzma
import random
import sqlite3
import tarfile
import zipfile
from contextlib import closing

import pytest
from inputs.forms import assert_same

import moetrace
from moetrace.parsers.output import FOREIGN


def tar(log):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        member = tarfile.TarInfo("capture/stderr.log")
        member.size = len(log)
        archive.addfile(member, io.BytesIO(log))
    return packed.getvalue()


def zipped(log):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("stderr.log", log)
    return packed.getvalue()


def other_database(_):
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE pets (name)")
        return database.serialize()


CONTENTS = {
    "nothing": (lambda log: b"", "the file is empty"),
    "blank lines": (lambda log: b"\r\n \n", "the file is empty"),
    "powershell's nothing": (lambda log: "\r\n".encode("utf-16"), "the file is empty"),
    "compressed nothing": (lambda log: gzip.compress(b""), "the file is empty"),
    "prose": (lambda log: b"Dear diary,\n", FOREIGN),
    "another table": (lambda log: b"name,age\nRex,3\n", FOREIGN),
    "a routing trace": (lambda log: b"step,layer,expert\n0,0,1\n", "is a routing trace; `moetrace slots FILE`"),
    "zeros": (lambda log: bytes(5000), FOREIGN),
    "noise": (lambda log: random.Random(0).randbytes(100_000), FOREIGN),
    "a model": (lambda log: b"GGUF\3\0\0\0" + log, "a model, not a capture"),
    "tar": (tar, "a tar archive; unpack it"),
    "zip": (zipped, "a zip archive; unpack it"),
    "another database": (other_database, "not an Nsight Systems export"),
    "cut gzip": (lambda log: gzip.compress(log)[:-20], "the archive is cut short"),
    "cut xz": (lambda log: lzma.compress(log)[:1000], "the archive is cut short"),
    "damaged gzip": (lambda log: gzip.compress(log)[:-8] + bytes(8), "the archive is damaged"),
}


def assert_refused(outcome, file, cause):
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1), outcome.err
    assert outcome.err.startswith(f"moetrace: {file}: {cause}")


@pytest.mark.parametrize("kind", CONTENTS)
def test_a_file(kind, sample, cli, tmp_path):
    make, cause = CONTENTS[kind]
    (path := tmp_path / "input").write_bytes(make(sample("fork").encode()))
    assert_refused(cli("explain", path), path, cause)


@pytest.mark.parametrize("size", [10, 99, 4096, 100_000, -1])
def test_a_cut_database(size, database, cli):
    path = database("graph-churn")
    path.write_bytes(path.read_bytes()[:size])
    assert_refused(cli("explain", path), path, "the database is cut short")


@pytest.mark.parametrize(
    "command", [["explain"], ["whatif", "--set", "DFLASH_MMID_GROUPED=1"], ["export", "--out", "x"]]
)
def test_a_missing_file_or_a_folder_without_a_capture(command, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("buy milk")
    (tmp_path / "link").symlink_to("nowhere")
    assert_refused(cli(*command, "no\nsuch"), r"no\nsuch", "no such file or folder")
    assert_refused(cli(*command, "link"), "link", "no such file or folder")
    assert_refused(cli(*command, "."), ".", "the folder holds no log, trace or table")


def test_a_folder_is_searched_past_what_else_it_holds(sample, clean, tmp_path):
    for kind in ("nothing", "prose", "noise", "a model", "tar", "zip", "another database"):
        (tmp_path / kind).write_bytes(CONTENTS[kind][0](sample("fork").encode()))
    (tmp_path / "tokenizer.json").write_text("x" * 20_000_000)
    (tmp_path / "output.txt").write_text("[ 1%] Building CXX object a.o\n" * 50_000 + sample("fork"))
    assert_same(moetrace.load(tmp_path), clean("fork"), lines=False)
