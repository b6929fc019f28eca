"""What only a process of its own shows: pipes, the limits, file names and the encoding of stdout."""

import gzip
import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from inputs.test_forms import zstd

import moetrace
from moetrace.parsers import text
from moetrace.parsers.routing import read_routing

pytestmark = pytest.mark.slow

MOETRACE = (sys.executable, "-m", "moetrace")
MEMORY_CAP, CPU_CAP_S, FILE_CAP = 1 << 30, 20, 200 << 20
LINE = b"[dflash-mmid] event=mmvq type=q4_K width=4 pairs=32 variant=grouped\n"
NOT_UTF8 = os.fsdecode(b"caf\xe9 [1] ?#%")


def run(*arguments, **options):
    return subprocess.run([*MOETRACE, *map(str, arguments)], capture_output=True, timeout=120, **options)


def capped(*arguments, **options):
    """Processor time is capped, since the wall clock depends on what else the machine does."""

    def cap():
        for kind, most in (("DATA", MEMORY_CAP), ("CPU", CPU_CAP_S), ("FSIZE", FILE_CAP)):
            resource.setrlimit(getattr(resource, f"RLIMIT_{kind}"), (most, most))

    done = run(*arguments, preexec_fn=cap, env=os.environ | {"POLARS_MAX_THREADS": "2"}, **options)
    assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (2, b"", 1), done.stderr
    return done.stderr.decode()


def states(document):
    return [(verdict["state"], verdict["summary"]) for verdict in document["verdicts"]]


def test_a_compressed_log_and_a_trace_through_pipes(capture_folder):
    folder = capture_folder("mixed-types")
    with subprocess.Popen(["cat", folder / "trace.sqlite.xz"], stdout=subprocess.PIPE) as cat:
        pipe, log = cat.stdout.fileno(), (folder / "stderr.log.xz").read_bytes()
        done = run("explain", "-", f"/dev/fd/{pipe}", "--json", input=log, pass_fds=[pipe])
    assert states(json.loads(done.stdout)) == states(moetrace.explain(moetrace.load(folder)).to_dict())


def test_an_endless_pipe_without_line_breaks():
    with open("/dev/zero", "rb") as zeros:  # noqa: PTH123
        assert "stdin: has a line of more than 16,777,216 characters" in capped("explain", "-", stdin=zeros)


def test_an_endless_line_in_an_archive(tmp_path):
    (path := tmp_path / "line.gz").write_bytes(gzip.compress(LINE) + gzip.compress(b"x" * (8 << 20)) * 500)
    assert "line.gz: has a line of more than 16,777,216 characters" in capped("explain", path)


def test_a_log_that_decompresses_past_the_limit(tmp_path):
    (path := tmp_path / "huge.zst").write_bytes(zstd(LINE * 250_000) * 5_000)
    assert "huge.zst: holds more than 8,192 MiB, the limit" in capped("explain", path)


def test_a_plain_file_past_the_limit_is_not_read(tmp_path):
    (path := tmp_path / "huge.log").write_bytes(LINE)
    os.truncate(path, text.MAX_TEXT_BYTES + 1)
    with pytest.raises(moetrace.InputError, match="holds more than 8,192 MiB"):
        moetrace.load(path)


def test_a_trace_that_decompresses_past_the_limit_is_not_written_out(tmp_path):
    (path := tmp_path / "huge.zst").write_bytes(zstd(b"SQLite format 3\0") + zstd(bytes(16 << 20)) * 5_000)
    assert "huge.zst: holds more than 32,768 MiB, the limit" in capped("explain", path)


@pytest.mark.parametrize(
    ("limit", "cause"), [("MAX_LINES", "has more than 600 lines"), ("MAX_MESSAGE_BYTES", "MiB of llama.cpp's messages")]
)
def test_the_limits_on_lines_and_messages(limit, cause, sample, load_text, monkeypatch):
    monkeypatch.setattr(f"moetrace.parsers.log.reader.{limit}", 600)
    with pytest.raises(moetrace.InputError, match=cause):
        load_text(sample("fork"))


def test_a_line_just_within_the_limit_is_read(sample, clean, load_text):
    generated = "x" * (text.MAX_LINE_CHARACTERS - 200)
    assert load_text(sample("fork").replace("[dflash", generated + "[dflash", 1)).events.equals(clean("fork").events)


def test_file_names_that_are_not_utf8(capture_folder, database, tmp_path, cli):
    (folder := tmp_path / NOT_UTF8).mkdir()
    shutil.copy(capture_folder("mixed-types") / "stderr.log.xz", folder / f"{NOT_UTF8}.log")
    database("mixed-types").rename(folder / f"{NOT_UTF8}.sqlite")
    expected = states(moetrace.explain(moetrace.load(capture_folder("mixed-types"))).to_dict())
    assert cli("export", folder, "--out", folder / NOT_UTF8).status == 0
    for given in (folder, folder / NOT_UTF8):
        outcome = cli("explain", given, "--json")
        assert states(json.loads(outcome.out)) == expected
        assert r"caf\ufffd [1] ?#%.log" in outcome.out
    assert cli("explain", folder / "x").err.endswith("caf\\udce9 [1] ?#%/x: no such file or folder\n")


def test_a_stdout_that_cannot_encode(sample, tmp_path):
    (path := tmp_path / "ログ.txt").write_text(sample("flag-off"))
    done = run("explain", path, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr) == (0, b"")
    assert rb"\u30ed\u30b0.txt:134" in done.stdout


@pytest.mark.parametrize("as_parquet", [False, True])
def test_a_routing_trace_through_a_pipe(as_parquet, tmp_path):
    (path := tmp_path / "routes").write_text("step,layer,expert\n0,0,1\n1,0,2\n")
    expected = read_routing(path)
    if as_parquet:
        expected.drop("request", "bytes").write_parquet(path)
    with subprocess.Popen(["gzip", "-c", path] if not as_parquet else ["cat", path], stdout=subprocess.PIPE) as cat:
        assert read_routing(Path(f"/dev/fd/{cat.stdout.fileno()}")).equals(expected)
