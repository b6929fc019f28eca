"""JSON Lines telemetry from an H100 in format 1, which every later version must open. Never make it again."""

from collections import Counter
from pathlib import Path

import moetrace

FILE = Path(__file__).with_name("telemetry-v1.jsonl.xz")


def test_its_events_settings_and_verdict_are_read():
    capture = moetrace.load(FILE)
    assert Counter(capture.events["event"]) == {"graph": 36, "mmvq": 8, "dispatch": 4}
    assert capture.settings.filter(name="DFLASH_MMID_GROUPED")["value"].to_list() == ["0"]
    assert Counter(capture.executions["mode"]) == {"eager": 4, "capture": 4, "replay": 16}
    first = capture.executions.select("type", "width", "rows", "k", "n_experts", "variant", "failed", "fused").row(0)
    assert first == ("q4_K", 4, 256, 512, 32, "moe", "flag_off", True)
    grouped = next(verdict for verdict in moetrace.explain(capture).verdicts if verdict.feature == "grouped")
    assert (grouped.state, [blocker.code for blocker in grouped.blockers]) == ("dormant", ["flag_off"])
