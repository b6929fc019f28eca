"""Two servers that write into one log at once are noticed, and two that follow each other are not."""

import re
from itertools import chain, zip_longest

import pytest
from cache.logs import DATA, EXAMPLE, read

from moetrace.analyses.cache import conclusions
from moetrace.parsers.text import read_text

LOGS = [read_text(path).splitlines() for path in (EXAMPLE, DATA / "slots-2.log.xz")]


def interleaved(lines_at_once, late=0):
    blocks = [[log[at : at + lines_at_once] for at in range(0, len(log), lines_at_once)] for log in LOGS]
    return list(chain(*chain(*zip_longest(blocks[0], [[]] * late + blocks[1], fillvalue=[]))))


def without_clocks(lines):
    return [re.sub(r"^[0-9.]+ [DIWE] ", "", line) for line in lines]


@pytest.mark.parametrize(
    "lines", [interleaved(1), interleaved(25), interleaved(1, 200), without_clocks(interleaved(7))]
)
def test_at_the_same_time(lines):
    found = conclusions(read(*lines))
    assert [notice.code for notice in found.warnings] == ["shared_stderr"]
    assert ({verdict.state for verdict in found.verdicts}, found.findings) == ({"unknown"}, ())


@pytest.mark.parametrize("lines", [LOGS[0] + LOGS[1] + LOGS[0], without_clocks(LOGS[0] * 2), LOGS[0][200:] + LOGS[1]])
def test_one_after_the_other(lines):
    assert "mixed" not in read(*lines).cache_messages["kind"]
