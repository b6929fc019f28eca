"""The simulator and the GPU cache share no code. On the routing that a run saved, they count the same."""

import re

import pytest

from moetrace.api.slots import simulate_slots


def total(key, line_start, log):
    return sum(map(int, re.findall(rf"(?m)^{line_start}.* {key}=(\d+)", log)))


def simulated(folder, policy):
    (row,) = simulate_slots(folder / "routing.csv", slots=[12], policies=[policy]).to_dicts()
    assert row["hits"] > 0
    return row


@pytest.mark.parametrize(
    ("name", "policy"), [("router-engaged", "lfu"), ("flagged-speculation", "lfu"), ("router-off", "protected-lru")]
)
def test_grouped_decode(planted, name, policy):
    log, row = (planted / name / "stderr.log").read_text(), simulated(planted / name, policy)
    assert row["hits"] == total("cache_hits", "moe-grouped-owner", log)
    assert row["misses"] == total("cache_misses", "moe-grouped-owner", log)
    assert row["upload_bytes"] == total("h2d_bytes", "moe-grouped-decode", log)


@pytest.mark.parametrize("name", ["unflagged-decode", "slots-below-routes", "required-unsupported"])
def test_legacy_decode(planted, name):
    log, row = (planted / name / "stderr.log").read_text(), simulated(planted / name, "lru")
    banks = 3
    for column, key in {"hits": "l1_hits", "misses": "h2d_copies", "overflows": "overflow_ops"}.items():
        assert row[column] * banks == total(key, "moe-cache-phase: phase=decode", log)
