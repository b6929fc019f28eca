import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import polars as pl
import pytest

import moetrace
from moetrace.parsers.nsys.program import find_nsys

NSYS = find_nsys()
needs_nsys = pytest.mark.skipif(NSYS is None, reason="nsys is not installed")
MODES = [pytest.param(["--log-only"], id="log"), pytest.param([], id="nsys", marks=[needs_nsys, pytest.mark.slow])]

TELEMETRY = "[dflash-mmid] event=mmvq type=q4_K width=1 pairs=8 variant=single\n"
TALKER = f"""
import os, sys
print(*(os.environ[prefix + "_MMID_TELEMETRY"] for prefix in ("DFLASH", "LUCE")), os.environ["GGML_CUDA_MOE_MM_DEBUG"])
sys.stderr.write({TELEMETRY!r} + "loading\\n")
sys.exit(3)
"""
SERVER = """
import signal, time
got = []
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda number, _: got.append(number))
print("ready", flush=True)
while not got:
    time.sleep(0.01)
time.sleep(0.3)
print("stopped by", got)
"""


def manifest(folder):
    return json.loads((folder / "recording.json").read_text())


def start_server(folder, options):
    command = [
        sys.executable,
        "-m",
        "moetrace",
        "record",
        "--out",
        folder,
        *options,
        "--",
        sys.executable,
        "-c",
        SERVER,
    ]
    recorder = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True)
    assert recorder.stdout.readline() == b"ready\n"
    return recorder


def fake_nsys(tmp_path, script):
    program = tmp_path / "nsys"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    return program


@pytest.mark.parametrize("options", MODES)
def test_keeps_both_streams_and_the_exit_status(cli, tmp_path, options):
    folder = tmp_path / "100%p of it"
    outcome = cli("record", "--out", folder, *options, "--", sys.executable, "-c", TALKER)
    assert outcome.status == 3
    assert (folder / "stdout.log").read_text() == outcome.out == "1 1 1\n"
    assert (folder / "stderr.log").read_text() == TELEMETRY + "loading\n"
    assert "loading" in outcome.err
    assert "dflash" not in outcome.err
    files = ["stderr.log", "stdout.log", *([] if options else ["trace.sqlite"])]
    assert sorted(path.name for path in folder.iterdir()) == ["recording.json", *files]
    assert manifest(folder).items() >= {"moetrace_recording": 1, "complete": True, "files": files}.items()


@needs_nsys
def test_keeps_ranges_and_dispatch_variables_but_no_secret(cli, tmp_path, monkeypatch):
    pytest.importorskip("nvtx")
    monkeypatch.setenv("HUB_TOKEN", "secret-in-environment")
    monkeypatch.setenv("DFLASH_MMID_GROUPED", "0")
    program = "import nvtx; nvtx.push_range('step step=0', domain='moetrace'); nvtx.pop_range('moetrace')"
    folder = tmp_path / "secret-in-path"
    assert cli("record", "--out", folder, "--", sys.executable, "-c", program, "--key=secret-in-argument").status == 0
    written = b"".join(path.read_bytes() for path in folder.iterdir())
    assert b"secret-in" not in written
    assert b"HUB_TOKEN" not in written
    assert manifest(folder)["settings"]["DFLASH_MMID_GROUPED"] == "0"
    with closing(sqlite3.connect(folder / "trace.sqlite")) as trace:
        ranges = trace.execute("SELECT value FROM NVTX_EVENTS JOIN StringIds ON id = textId").fetchall()
        metadata = {value for (value,) in trace.execute("SELECT value FROM META_DATA_CAPTURE")}
    assert ranges == [("step step=0",)]
    assert {"Node", 'DFLASH_MMID_GROUPED="0"'} <= metadata


@needs_nsys
def test_keeps_the_report_on_request_with_a_warning(cli, tmp_path):
    outcome = cli("record", "--out", tmp_path, "--keep-report", "--", "true")
    assert {"trace.nsys-rep", "trace.sqlite"} <= set(manifest(tmp_path)["files"])
    assert "whole environment" in outcome.err


@pytest.mark.parametrize("options", MODES)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_passes_a_signal_on_once_and_keeps_the_recording(tmp_path, options, number):
    with start_server(tmp_path, options) as recorder:
        os.killpg(recorder.pid, number)  # as a terminal does
        assert recorder.wait(60) == 0
    assert (tmp_path / "stdout.log").read_text() == f"ready\nstopped by [{number:d}]\n"
    assert manifest(tmp_path).items() >= {"complete": True, "interrupted": True}.items()
    assert (tmp_path / "trace.sqlite").exists() == (not options)


def test_a_killed_recording_does_not_read_as_whole(tmp_path):
    command = ["sh", "-c", "echo started; kill -KILL $PPID"]
    subprocess.run([sys.executable, "-m", "moetrace", "record", "--log-only", "--out", tmp_path, "--", *command])
    assert manifest(tmp_path)["complete"] is False
    assert sorted(path.name for path in tmp_path.iterdir()) == [".unfinished", "recording.json"]
    assert (tmp_path / ".unfinished" / "stdout.log").read_text() == "started\n"


def test_goes_on_when_the_terminal_closes(tmp_path):
    with start_server(tmp_path, ["--log-only"]) as recorder:
        recorder.stdout.close()
        time.sleep(0.1)
        recorder.send_signal(signal.SIGINT)
        assert recorder.wait(60) == 0
    assert "stopped by" in (tmp_path / "stdout.log").read_text()


def test_without_nsys_records_the_log_and_says_so(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("moetrace.parsers.nsys.program.find_nsys", lambda _: None)
    outcome = cli("record", "--out", tmp_path, "--", "echo", "$HOME; `id`")
    assert "nsys was not found" in outcome.err
    assert (tmp_path / "stdout.log").read_text() == "$HOME; `id`\n"


def test_its_own_words_start_on_a_new_line(cli, tmp_path):
    outcome = cli("record", "--log-only", "--out", tmp_path, "--", "sh", "-c", "printf half >&2; printf half")
    assert outcome.err.startswith("half\nmoetrace: recorded")
    assert outcome.out == (tmp_path / "stderr.log").read_text() == "half"


def test_a_broken_nsys_costs_only_the_trace(cli, tmp_path):
    nsys = fake_nsys(tmp_path, "echo unknown option; exit 1")
    outcome = cli("record", "--out", tmp_path / "out", "--nsys", nsys, "--", "echo", "hello")
    assert (outcome.status, outcome.out) == (0, "hello\n")
    assert "unknown option" in outcome.err


def test_a_report_that_cannot_be_exported_is_kept(cli, tmp_path):
    script = (
        '[ $1 = export ] && { echo half >trace.sqlite; exit 1; }; echo report >"${6#--output=}"; shift 6; exec "$@"'
    )
    outcome = cli("record", "--out", tmp_path / "out", "--nsys", fake_nsys(tmp_path, script), "--", "true")
    assert manifest(tmp_path / "out")["files"] == ["stderr.log", "stdout.log", "trace.nsys-rep"]
    assert "could not be exported" in outcome.err


def test_overwrites_nothing(cli, tmp_path):
    own_file = tmp_path / "stderr.log"
    assert cli("record", "--log-only", "--out", tmp_path, "--", "sh", "-c", f"echo mine >'{own_file}'").status == 0
    assert "recorded-stderr.log" in manifest(tmp_path)["files"]
    for taken in (tmp_path, own_file):
        outcome = cli("record", "--out", taken, "--", "true")
        assert outcome.status == 2
        assert "not an empty folder" in outcome.err
    assert own_file.read_text() == "mine\n"


@pytest.mark.parametrize(
    ("command", "message"), [([], "nothing to record"), (["no-such-program"], "no such"), (["A=1", "true"], "before")]
)
def test_a_bad_command_leaves_no_folder(cli, tmp_path, command, message):
    outcome = cli("record", "--out", tmp_path / "out", "--", *command)
    assert outcome.status == 2
    assert message in outcome.err
    assert not (tmp_path / "out").exists()


def test_needs_no_polars(tmp_path):
    program = "import sys; sys.modules['polars'] = None; from moetrace.cli import main; sys.exit(main())"
    assert subprocess.run([sys.executable, "-c", program, "record", "--out", tmp_path, "--", "true"]).returncode == 0


@pytest.mark.parametrize("options", MODES)
def test_keeps_placement_flags_in_order_and_no_other_argument(cli, tmp_path, options, monkeypatch):
    monkeypatch.setenv("LLAMA_API_KEY", "secret")
    flags = "-ot exps=CPU --api-key secret -m secret.gguf -ncmoe 3 -md secret.gguf -ot attn=CUDA0 --no-mmap -p -ngl"
    script = tmp_path / "llama-server"
    script.write_text(f"#!/bin/sh\nprintf %s '{TELEMETRY}' >&2\n")
    script.chmod(0o755)
    cli("record", "--out", tmp_path / "out", *options, "--", script, *flags.split(), "-lv", 3)
    assert moetrace.load(tmp_path / "out").settings.filter(pl.col("name").str.starts_with("--")).rows() == [
        ("--override-tensor", "exps=CPU", "report"),
        ("--n-cpu-moe", "3", "report"),
        ("--model-draft", "...", "report"),
        ("--override-tensor", "attn=CUDA0", "report"),
        ("--no-mmap", "1", "report"),
        ("--verbosity", "3", "report"),
    ]
    assert b"secret" not in b"".join(path.read_bytes() for path in (tmp_path / "out").iterdir())


def test_any_build_prints_its_load_lines_and_no_debugging_output(cli, llama, tiny_moe, tmp_path):
    cli("record", "--log-only", "--out", tmp_path, "--", "env", *llama.completion(tiny_moe))
    log = (tmp_path / "stderr.log").read_text()
    assert "model buffer size" in log
    assert "assigned to device" not in log


@pytest.mark.parametrize("holder", ["bin/llama-server", "bin/libllama-common.so", "lib64/libllama-common.so.0"])
@pytest.mark.parametrize(
    ("content", "flags", "verbosity"), [("--ui-config-file", [], "4"), ("--ui-config-file", ["-v"], ""), ("", [], "")]
)
def test_the_old_verbosity_variable_is_for_quiet_builds_only(cli, tmp_path, holder, content, flags, verbosity):
    program = tmp_path / "bin" / "llama-server"
    for file, text in ((program, '#!/bin/sh\necho "$LLAMA_LOG_VERBOSITY"\n'), (tmp_path / holder, f"# {content}")):
        file.parent.mkdir(exist_ok=True)
        with file.open("a") as opened:
            opened.write(text)
    program.chmod(0o755)
    assert cli("record", "--log-only", "--out", tmp_path / "out", "--", program, *flags).out == f"{verbosity}\n"


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "small"
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("a small file system cannot be mounted")
    yield folder
    subprocess.run(["umount", folder], check=True)


@pytest.mark.parametrize("options", MODES)
def test_a_disk_that_fills_leaves_a_whole_recording_of_a_cut_log(cli, small_disk, options):
    folder = small_disk / "c"
    outcome = cli("record", "--out", folder, *options, "--", "sh", "-c", f"yes '{TELEMETRY.strip()}' >&2")
    assert f"no space was left in {folder}: {folder}/stderr.log may be cut short" in outcome.err
    assert sorted(path.name for path in folder.iterdir()) == ["recording.json", "stderr.log", "stdout.log"]
    assert manifest(folder).items() >= {"complete": True, "cut": ["stderr.log"]}.items()
    assert moetrace.load(folder).events.height == (folder / "stderr.log").read_text().count("\n") > 500


@pytest.mark.slow
def test_a_disk_that_fills_does_not_stop_a_probed_run(cli, small_disk, new_llama, tiny_moe, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    command = new_llama.completion(tiny_moe, tokens=400)
    outcome = cli("record", "--log-only", "--routing", "--out", small_disk, "--", *command)
    assert outcome.status == 0
    assert "probe.log" in manifest(small_disk)["cut"]
    assert manifest(small_disk)["files"] == ["probe.log", "routing.parquet", "stderr.log", "stdout.log"]
    assert cli("slots", small_disk / "routing.parquet").status == 0


@pytest.mark.parametrize("free_bytes", [0, 4096])
def test_a_disk_that_is_full_already_gets_nothing(cli, small_disk, free_bytes):
    (small_disk / "other").write_bytes(bytes(65536 - free_bytes))
    outcome = cli("record", "--log-only", "--out", small_disk / "a" / "b", "--", "echo", "ran")
    assert (outcome.status, outcome.out) == (2, "")
    assert f"{small_disk}/a/b: No space left on device" in outcome.err
    assert [path.name for path in small_disk.iterdir()] == ["other"]
