"""An ablation from an H100 in format 1, which every later version must open. Never make it again."""

import json
import lzma
from pathlib import Path

import moetrace

FILE = Path(__file__).with_name("bench-v1.jsonl.xz")
SAME_NAME = ("arm", "type", "width", "path", "samples_ns", "read_limit_gb_s", "registers", "shards", "control")


def test_every_row_keeps_its_measurements():
    header, *stored = map(json.loads, lzma.decompress(FILE.read_bytes()).splitlines())
    rows = moetrace.load(FILE).benchmarks
    assert (header["moetrace_bench"], len(stored)) == (1, 42)
    assert rows.select("test", "rate", *SAME_NAME).rows() == [
        tuple(row.get(key) for key in ("name", "gb_s", *SAME_NAME)) for row in stored
    ]
    assert set(rows["gpu"]) == {"NVIDIA H100 80GB HBM3"}


def test_its_arms_are_compared():
    rows = moetrace.compare(FILE).rows
    assert set(rows.filter(arm="cp-async", control=False)["verdict"]) == {"faster"}
    assert set(rows.filter(control=True)["verdict"]) == {"same"}
