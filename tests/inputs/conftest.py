import tarfile
from functools import cache
from pathlib import Path

import pytest

import moetrace
from moetrace.parsers.text import read_text

TESTS = Path(__file__).parents[1]
EXAMPLES = TESTS.parent / "app/examples"
FILES = {
    "fork": EXAMPLES / "mixed-types/stderr.log.xz",
    "flag-off": EXAMPLES / "mixed-types-flag-true/stderr.log.xz",
    "upstream": TESTS / "captures/upstream-q4km/stderr.log.xz",
    "cache": EXAMPLES / "expert-cache/slots-8.log.xz",
    "markdown": TESTS / "comparison/data/grouped-on.md.xz",
    "csv": TESTS / "comparison/data/grouped-off.csv.xz",
    "json": TESTS / "comparison/data/grouped-on-again.json.xz",
    "jsonl": EXAMPLES / "llama-bench/grouped-on.jsonl.xz",
}


@pytest.fixture(scope="session")
def sample():
    """A real log or table by its key in `FILES`; `own` is a log of the instrumented kernels."""

    @cache
    def read(name):
        if name != "own":
            return read_text(FILES[name])
        with tarfile.open(TESTS / "runtime/planted.tar.xz") as archive:
            logs = (archive.extractfile(member).read().decode() for member in archive if member.name.endswith(".log"))
            return next(log for log in logs if "reason=flag_off" in log)

    return read


@pytest.fixture(scope="session")
def load_text(tmp_path_factory):
    """Loads text or bytes, always under one file name."""

    def load(content, *others):
        path = tmp_path_factory.mktemp("input") / "output.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return moetrace.load(path, *others)

    return load


@pytest.fixture(scope="session")
def clean(sample, load_text):
    return cache(lambda name: load_text(sample(name)))
