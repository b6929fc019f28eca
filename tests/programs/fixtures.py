"""Real llama.cpp builds, and models for them. MOETRACE_LLAMA names a folder that holds an install of each build."""

import os
from dataclasses import dataclass
from pathlib import Path

import pytest

OLD, NEW = 5649, 9222


@dataclass(frozen=True)
class Llama:
    build: int
    folder: Path

    def program(self, name):
        return str(self.folder / "bin" / f"llama-{name}")

    def completion(self, model, *flags, prompt="ba de gi ko lu", tokens=8):
        """A command that prints the same text each time, in one thread."""
        program = self.program("cli" if self.build == OLD else "completion")
        usual = ["-no-cnv", "--temp", "0", "-t", "1", "-c", "1024"]
        return [program, "-m", str(model.path), "-p", prompt, "-n", str(tokens), *usual, *map(str, flags)]


def installed(build):
    folder = Path(os.environ.get("MOETRACE_LLAMA", ""), f"b{build}")
    if not (folder / "bin").is_dir():
        pytest.skip(f"llama.cpp b{build} is not installed in $MOETRACE_LLAMA/b{build}")
    return Llama(build, folder.absolute())


@pytest.fixture(scope="session", params=[OLD, NEW], ids="b{}".format)
def llama(request):
    return installed(request.param)


@pytest.fixture(scope="session")
def new_llama():
    return installed(NEW)


@pytest.fixture(scope="session")
def tiny_moe(tmp_path_factory):
    return _written(tmp_path_factory.mktemp("models") / "tiny-moe.gguf")


@pytest.fixture(scope="session")
def tiny_draft(tmp_path_factory):
    return _written(tmp_path_factory.mktemp("models") / "tiny-draft.gguf", layers=1, experts=0)


def _written(path, **shape):
    pytest.importorskip("gguf")
    from programs.models import Model

    return Model(path, **shape).write()
