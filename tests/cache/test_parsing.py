import json
import re

import pytest
from cache.logs import (
    CERTIFICATE,
    EXAMPLE,
    FALLBACK,
    LOAD,
    REFUSED,
    grouped,
    judge,
    model,
    owner,
    paths,
    phase,
    plan,
    prefetch,
    proven,
    read,
    router,
    summary,
    timing,
    unpacked,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

LINES = unpacked(EXAMPLE).splitlines()


def on_stdout(line):
    return line.startswith("moe-cache-")


def counters(frames):
    return frames.cache.drop("file", "line")


@pytest.fixture(scope="module")
def clean():
    return counters(read(*LINES))


WRAPPINGS = {
    "docker timestamps": lambda line: f"2026-09-18T10:00:00.123456789Z {line}",
    "docker json": lambda line: json.dumps({"log": line + "\n", "stream": "stdout", "time": "2026-09-18T10:00:00Z"}),
    "compose": lambda line: f"moe-cache-1  | {line}",
    "journald": lambda line: f"Sep 18 10:00:00 box llama-server[812]: {line}",
    "kubernetes": lambda line: f"2026-09-18T10:00:00.1Z stdout F {line}",
    "colour": lambda line: f"\x1b[32m{line}\x1b[0m",
    "generated text": lambda line: f"and so on.{line}" if on_stdout(line) else line,
    "crlf": lambda line: line + "\r",
    "quoted": lambda line: f"> {line}",
    "code span": lambda line: f"`{line}`",
    "escaped markdown": lambda line: re.sub(r"([_\[\]])", r"\\\1", line),
    "no-break spaces": lambda line: line.replace(" ", "\u00a0"),
    "collapsed spaces": lambda line: " ".join(line.split()),
    "decimal commas": lambda line: re.sub(r"(?<=[ =])(\d+)\.(\d\d\d?)\b(?!\.)", r"\1,\2", line),
}


@pytest.mark.parametrize("name", WRAPPINGS)
@pytest.mark.slow
def test_wrapped_lines_read_like_clean_ones(clean, name):
    lines = [WRAPPINGS[name](line) for line in LINES]
    assert_frame_equal(counters(read(*lines)), clean)
    judged = judge(*lines)
    assert (judged.cache.summary, judged.warnings) == (judge(*LINES).cache.summary, {})


@pytest.mark.parametrize("order", [("out", "err"), ("err", "out")])
@pytest.mark.parametrize("verbose", [True, False])
def test_streams_saved_apart_are_tied_together(clean, order, verbose):
    lines = [line for line in LINES if verbose or " caches " not in line]
    files = {name: "\n".join(line for line in lines if on_stdout(line) == (name == "out")) for name in order}
    assert_frame_equal(counters(read(files=files)), clean)


def test_buffered_stdout_arrives_after_everything_else(clean):
    assert_frame_equal(counters(read(*sorted(LINES, key=on_stdout))), clean)


def test_a_split_line_is_reported_and_not_guessed():
    split = [line.replace(" l1_misses=2589 ", " l1_misses=25I srv  update_slots: idle\n89 ") for line in LINES]
    decode = read(*split).cache.filter(phase="decode")
    assert decode["l1_misses", "demand_hit_rate"].row(0) == (None, None)
    judged = judge(*split)
    assert "unread_cache_lines" in judged.warnings
    assert "46.6%" in judged.findings["demand_hit_rate"].message


def test_a_cut_inside_a_number_is_reported():
    whole = phase("decode", ops=765, l1_hits=900, l1_misses=100, prefetch_hits=500, prefetch_used=60)
    cut = whole[: whole.index("prefetch_used=60") + len("prefetch_used=6")]
    assert judge(timing(), whole).warnings == {}
    for line in (cut, "moe-grouped-decode: registered=24 covered=24 calls=24"):
        assert judge(timing(), line).warnings["unread_cache_lines"].evidence[0].line == 2


@pytest.mark.parametrize(
    ("lines", "generation"),
    [
        ([summary()], None),
        ([grouped("B")], "B"),
        ([grouped("C")], "C"),
        ([owner(0), grouped("C")], "D"),
        ([grouped("E")], "E"),
        ([grouped("C"), paths()], "E"),
    ],
)
def test_generations(lines, generation):
    assert read(*lines).cache_dumps["generation"].to_list() == [generation]


def test_outcome_numbers_go_by_each_runs_generation():
    unsure = "I moe-grouped-plan: device=0 outcome=2 reason=0"
    plans = read(LOAD, plan(2, 8), LOAD, plan(2, 0, rows=1), LOAD, unsure).cache_plans
    assert plans["outcome_name", "reason_name"].rows() == [
        ("DECODE_LEGACY", "route"),
        ("DECODE_GROUPED", "eligible"),
        (None, "eligible"),
    ]


def test_keys_are_found_in_any_order_and_unknown_ones_kept():
    frames = read("moe-grouped-decode: h2d_bytes=7 novel=3 host_calls=1 calls=5 slots=2/4 from=/home/me/model")
    assert frames.cache_grouped["calls", "host_calls", "covered"].row(0) == (5, 1, None)
    assert frames.cache_fields["key", "value", "text"].rows() == [
        ("novel", 3.0, None),
        ("slots", None, "2/4"),
        ("from", None, None),
    ]


def test_each_dump_follows_its_request():
    frames = read(timing(task=3), timing(rate=20, task=4), grouped(calls=9), timing(task=5), LOAD, grouped())
    assert frames.cache_grouped["run", "request", "tokens_per_second"].rows() == [(0, 4, 20.0), (1, None, None)]
    assert frames.cache_requests["dump"].to_list() == [None, 0, None]


def test_the_largest_counters_do_not_wrap_around():
    judged = judge(*(timing(), grouped(calls=2**63 - 1, h2d_bytes=2**64 - 1)) * 2)
    assert (judged.grouped.state, proven(judged.grouped)) == ("engaged", {})


EVERY_FAMILY = [
    *(LOAD, *model().splitlines(), timing(), summary(hits=5, misses=5), owner(0, 24, 24), FALLBACK, REFUSED),
    *(grouped(calls=240, h2d_banks=9, h2d_bytes=99), grouped("E"), paths(decode_grouped=9), prefetch(copied_bytes=9)),
    *(phase("decode", ops=99, overflow_ops=1, l1_hits=9, l1_misses=3, h2d_mib=2.5), plan(2, 2), plan(3, 8, rows=2)),
    *(router("graph coverage=3/24"), router("outcome-not-decode-grouped outcome=2"), router("pairs=3 groups=4")),
    *(router("calls=3 predicted_experts=4 useful_experts=2"), CERTIFICATE + "coverage=x(5) tensor=blk.1.x"),
    "W ggml_cuda_moe_cached_pinned_malloc: failed to allocate 24.00 MiB of pinned memory: x; using pageable",
    *(line for line in LINES if "rank=1 " in line or "moe-cache-mm" in line or "first mul_mat_id" in line),
]


@st.composite
def damaged(draw):
    line = draw(st.sampled_from(EVERY_FAMILY))
    spans = [match.span() for match in re.finditer(r"\d+", line)] or [(0, 0)]
    start, end = draw(st.sampled_from(spans))
    junk = draw(st.sampled_from(["0", "-1", "9" * 18, "9" * 400, "1.5", "nan", "inf", "", "\ufffd", "\n"]))
    return draw(st.sampled_from([line, line[:start] + junk + line[end:], line[: draw(st.integers(0, len(line)))]]))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(damaged(), min_size=1, max_size=25))
@pytest.mark.slow
def test_damaged_logs_get_verdicts_with_real_lines(lines):
    judged = judge(*lines)
    last = sum(line.count("\n") + 1 for line in lines)
    for verdict in judged.verdicts:
        assert all(1 <= place.line <= last for found in verdict.blockers for place in found.evidence)
        assert verdict.state != "engaged" or not proven(verdict)
    json.dumps([finding.figures for finding in judged.findings.values()], allow_nan=False)
