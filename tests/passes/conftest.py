from functools import cache

import polars as pl
import pytest

import moetrace
from moetrace.analyses.frames import SCHEMAS
from moetrace.loading.capture import Capture

_SHIPPED = {"cpu-experts": "host-experts", "cpu-experts-pinned": "host-experts-pinned"}


@pytest.fixture(scope="session")
def folder(capture_folder, request):
    """A capture with experts in host memory: the committed copy, or else the one in ../shared."""
    kept = request.config.rootpath / "tests" / "captures"
    return lambda name: capture_folder(name if (kept / name).is_dir() else _SHIPPED.get(name, f"host-experts/{name}"))


@pytest.fixture(scope="session")
def traced(folder):
    """The trace without its log."""
    return cache(lambda name: moetrace.load(folder(name) / "trace.sqlite.xz"))


@pytest.fixture(scope="session")
def truth(folder, capture_folder):
    """The passes that an instrumented scheduler marked."""

    def read(name):
        from moetrace.parsers.text import read_text

        found = [*folder(name).glob("passes.csv*")] or [capture_folder(f"host-experts/{name}") / "passes.csv"]
        return pl.read_csv(read_text(found[0]).encode())

    return cache(read)


@pytest.fixture(scope="session")
def changed():
    """A capture with some of its frames replaced."""
    return lambda capture, **frames: Capture({name: getattr(capture, name) for name in SCHEMAS} | frames)
