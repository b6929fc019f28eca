import os
import shutil
import subprocess

import pytest


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def _compiled_once(cache, monkeypatch):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))


@pytest.fixture
def record(cli, tmp_path):
    """Records into tmp_path/out, without nsys."""

    def run(option, *command):
        return cli("record", "--log-only", option, "--out", tmp_path / "out", "--", *command)

    return run


@pytest.fixture
def compiled(tmp_path):
    def build(name, source, *flags):
        command = ["cc", "-x", "c", "-", "-x", "none", "-o", tmp_path / name, *flags]
        done = subprocess.run(command, input=source, text=True, capture_output=True, env=os.environ | {"LC_ALL": "C"})
        if "cannot find" in done.stderr:
            pytest.skip(done.stderr)
        assert done.returncode == 0, done.stderr
        return tmp_path / name

    return build
