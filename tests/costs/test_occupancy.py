import csv
import lzma
from collections import defaultdict
from pathlib import Path

import pytest

from moetrace import load
from moetrace.rules.cuda.occupancy import occupancy

NCU = Path(__file__).parent / "data/occupancy.csv.xz"
LIMITS = {
    "Block Limit Registers": "registers",
    "Block Limit Shared Mem": "shared_memory",
    "Block Limit Warps": "block_size",
    "Block Limit SM": "block_size",
}


def reported_by_ncu():
    lines = [line for line in lzma.decompress(NCU.read_bytes()).decode().splitlines() if line.startswith('"')]
    launches = defaultdict(dict)
    for row in csv.DictReader(lines):
        launches[row["ID"]][row["Metric Name"]] = row["Metric Value"]
    return list(launches.values())


def test_occupancy_and_limiters_equal_nsight_computes():
    ours, theirs = load(NCU).occupancy.to_dicts(), reported_by_ncu()
    assert len(ours) == len(theirs) == 70
    for row, metrics in zip(ours, theirs, strict=True):
        blocks = min(int(metrics[name]) for name in LIMITS)
        assert row["blocks_per_sm"] == blocks
        assert row["occupancy"] * 100 == pytest.approx(float(metrics["Theoretical Occupancy"]), abs=0.006)
        assert set(row["limiters"]) == {limiter for name, limiter in LIMITS.items() if int(metrics[name]) == blocks}


@pytest.mark.parametrize("cc", [610, 750, 860, 900, 1200])
@pytest.mark.parametrize("threads", [32, 96, 128, 256, 512])
def test_the_register_count_is_the_largest_that_fits_one_more_block(cc, threads):
    advised = 0
    for registers in range(16, 256):
        found = occupancy(cc, threads, registers, 0)
        if found and (fewer := found.registers_for_one_more):
            advised += 1
            assert occupancy(cc, threads, fewer, 0).blocks > found.blocks
            assert occupancy(cc, threads, fewer + 1, 0).blocks == found.blocks
    assert advised


def test_fewer_registers_are_not_advised_where_shared_memory_is_full():
    found = occupancy(860, 256, 200, 60_000)
    assert (found.blocks, found.limiters, found.registers_for_one_more) == (1, ("registers", "shared_memory"), None)


@pytest.mark.parametrize("launch", [(9990, 256, 32, 0), (900, 0, 32, 0), (900, 1024, 255, 0), (860, 32, 32, 200_000)])
def test_an_unknown_card_or_an_impossible_launch_has_no_occupancy(launch):
    assert occupancy(*launch) is None
