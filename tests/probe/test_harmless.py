"""Whatever the program does, and wherever the probe cannot work, the run is as it would have been."""

import json
import subprocess
import sys

import polars as pl
import pytest
from probe import embedded

import moetrace
from moetrace.instrumented import probe

pytestmark = pytest.mark.slow

HELLO = '#include <stdio.h>\nint main(void) { puts("hello"); }'
# A ggml whose tensors keep their name, and so the fields before it, in another place.
OTHER_GGML = """
char node[512], *nodes[] = {node};
int ggml_graph_n_nodes(void) { return 1; }
char **ggml_graph_nodes(void) { return nodes; }
char *ggml_get_name(char *tensor) { return tensor + NAME_OFFSET; }
long ggml_backend_sched_alloc_graph(long a, long b, long further_argument) { return a + b + further_argument; }
"""
OTHER_PROGRAM = """#include <stdio.h>
long ggml_backend_sched_alloc_graph(long, long, long);
int main(void) { puts(ggml_backend_sched_alloc_graph(1, 2, 4) == 7 ? "hello" : "harmed"); }
"""


@pytest.fixture
def scenario(llama, tiny_moe, compiled):
    libraries = llama.folder / "lib"
    flags = ["-shared", "-fPIC", f"-I{llama.folder / 'include'}", f"-L{libraries}", f"-Wl,-rpath,{libraries}"]
    driver = compiled("driver.so", embedded.DRIVER, *flags, "-lllama")
    return lambda name: [sys.executable, embedded.__file__, driver, tiny_moe.path, name]


@pytest.mark.parametrize(
    ("name", "passes", "status"),
    [("threads", [20] * 4, 0), ("fork", [20, 40], 0), ("reused_descriptors", [40], 0), ("killed", [20], 137)],
)
def test_no_pass_is_lost_and_no_result_changes(record, scenario, tmp_path, name, passes, status):
    outcome = record("--routing", *scenario(name))
    assert (outcome.status, outcome.out) == (
        status,
        subprocess.run(scenario(name), capture_output=True).stdout.decode(),
    )
    capture = moetrace.load(tmp_path / "out")
    assert sorted(capture.probe_passes.group_by("pid", "context").len()["len"]) == passes
    assert capture.unread_lines.is_empty()
    assert pl.read_parquet(tmp_path / "out" / "routing.parquet").height == sum(passes) * 4 * 4


def test_memory_does_not_grow_with_the_run(record, scenario):
    assert int(record("--routing", *scenario("long")).out) < 200  # KiB; the lines alone are 650


def test_a_limit_on_file_size_stops_the_probe_and_not_the_program(new_llama, tiny_moe, tmp_path):
    probe.compiled_probe()
    command = new_llama.completion(tiny_moe, tokens=400)
    recorder = [sys.executable, "-m", "moetrace", "record", "--log-only", "--routing", "--out", tmp_path, "--"]
    done = subprocess.run(["prlimit", "--fsize=32768", *recorder, *command], capture_output=True, text=True)
    assert done.returncode == 0
    assert json.loads((tmp_path / "recording.json").read_text())["cut"] == ["probe.log"]
    assert 100 < moetrace.load(tmp_path).probe_passes.height < 400
    assert set(pl.read_parquet(tmp_path / "routing.parquet").group_by("step", "layer", "token").len()["len"]) == {4}


def assert_steps_aside(outcome, folder, reason):
    assert (outcome.status, outcome.out) == (0, "hello\n")
    first, last = outcome.err.splitlines()
    assert reason in first
    assert "recorded stderr.log, stdout.log." in last
    assert (folder / "stderr.log").read_text() == ""


@pytest.mark.parametrize("offset", [100, 264])
def test_steps_aside_from_an_unknown_layout(record, compiled, new_llama, tmp_path, offset):
    libraries = new_llama.folder / "lib"
    the_rest = ["-Wl,--no-as-needed", libraries / "libggml-base.so", f"-Wl,-rpath,{libraries}"]
    library = compiled("libggml.so", OTHER_GGML, "-shared", "-fPIC", f"-DNAME_OFFSET={offset}", *the_rest)
    outcome = record("--routing", compiled("program", OTHER_PROGRAM, library))
    assert_steps_aside(outcome, tmp_path / "out", "lays its tensors out")


def test_steps_aside_from_a_ggml_without_its_functions(record, compiled, tmp_path):
    library = compiled("libggml.so", OTHER_GGML, "-shared", "-fPIC", "-DNAME_OFFSET=256")
    outcome = record("--routing", compiled("program", OTHER_PROGRAM, library))
    assert_steps_aside(outcome, tmp_path / "out", "lacks functions")


@pytest.mark.parametrize(("flag", "reason"), [("-static", "statically"), ("-fsanitize=address", "AddressSanitizer")])
def test_steps_aside_from_a_build_that_takes_no_library(record, compiled, tmp_path, monkeypatch, flag, reason):
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")
    assert_steps_aside(record("--routing", "env", compiled("llama-cli", HELLO, flag)), tmp_path / "out", reason)


def test_steps_aside_from_a_loader_that_refuses_it(record, compiled, tmp_path, monkeypatch):
    broken = tmp_path / "probe-of-another-machine.so"
    broken.write_text("no library")
    monkeypatch.setattr("moetrace.recording.probing.compiled_probe", lambda: broken)
    assert_steps_aside(record("--probe", compiled("program", HELLO)), tmp_path / "out", "cannot load it")


@pytest.mark.parametrize(
    ("folder", "compiler", "reason"),
    [("new", "no-such-cc", "no C compiler"), ("new", "false", "could not compile"), ("file", "cc", "Not a directory")],
)
def test_steps_aside_if_it_cannot_be_compiled(record, tmp_path, monkeypatch, folder, compiler, reason):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / folder))
    monkeypatch.setenv("CC", compiler)
    assert_steps_aside(record("--routing", "echo", "hello"), tmp_path / "out", reason)


def test_is_compiled_once_and_keeps_the_users_own_preload(record, monkeypatch):
    library = probe.compiled_probe()
    monkeypatch.setenv("CC", "false")
    monkeypatch.setenv("LD_PRELOAD", "libm.so.6")
    assert record("--probe", "printenv", "LD_PRELOAD").out == f"libm.so.6 {library}\n"


def test_compiles_without_a_warning(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CC", "cc -Wall -Wextra -Werror")
    assert probe.compiled_probe().is_file()
