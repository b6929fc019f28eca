"""A result of `bench --link` from an H100 in format 1, which every later version must open. Never make it again."""

from pathlib import Path

import moetrace


def test_its_rates_are_read():
    links = moetrace.load(Path(__file__).with_name("link-v1.json")).links
    assert links.select("device", "pageable_bytes_s", "pinned_bytes_s").rows() == [
        ("NVIDIA H100 80GB HBM3", 7156845072.0, 54825067718.0)
    ]
