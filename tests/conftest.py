from dataclasses import dataclass
from pathlib import Path

import pytest

from moetrace.cli import main

SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """Captures and other people's output that are too large, or not ours, to ship."""
    if not SHARED.is_dir():
        pytest.skip("../shared is absent")
    return SHARED


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process."""

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run
