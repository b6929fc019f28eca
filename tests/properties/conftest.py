"""A test that takes `chance` runs on as many seeds as its module's `SEEDS`. MOETRACE_SEEDS=100:900 searches further."""

import faulthandler
import os
import random
import sys

import pytest

HANG_S = 120


def pytest_generate_tests(metafunc):
    if "chance" in metafunc.fixturenames:
        chosen = os.environ.get("MOETRACE_SEEDS")
        seeds = range(*map(int, chosen.split(":"))) if chosen else range(metafunc.module.SEEDS)
        metafunc.parametrize("chance", seeds, indirect=True)


@pytest.fixture
def chance(request):
    """A hang inside polars or SQLite is deaf to signals, so it ends the whole run, with its stack."""
    faulthandler.dump_traceback_later(HANG_S, exit=True, file=sys.__stderr__)
    yield random.Random(request.param)
    faulthandler.cancel_dump_traceback_later()
