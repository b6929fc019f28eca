"""Recorded routing in `explain`."""

import polars as pl
import pytest

from moetrace.analyses.frames import SCHEMAS, Frames
from moetrace.analyses.slots.recorded import conclusions, distinct_experts
from moetrace.parsers.schemas import conform


@pytest.fixture
def recorded():
    """Every token uses expert 7, and one of the first four in turn."""
    rows = [(step, 0, expert) for step in range(8) for expert in (7, step % 4)]
    return Frames(
        {"routing": conform(pl.DataFrame(rows, ["step", "layer", "expert"], orient="row"), SCHEMAS["routing"])}
    )


def test_recorded_routing_replaces_uniform_routing(recorded):
    assert [distinct_experts(recorded, width, 2, 8) for width in (1, 2, 4, 8, 512)] == [2, 3, 5, 5, 5]
    assert 3 < distinct_experts(recorded, 3, 2, 8) < 5
    assert distinct_experts(Frames({}), 2, 2, 8) == 3.5


def test_explain_says_so(recorded):
    assert "4 tokens in a row need 5.0, not 5.5; 8 need 5.0, not 7.2" in conclusions(recorded).findings[0].message
    assert conclusions(Frames({})).findings == ()
