import re

import pytest
from runtime.stacks import needs_gpu, outputs, stack_of, tiny

from moetrace.rules.expert_cache import DEBUG_VARIABLE, ROUTER_VARIABLE, SLOTS_VARIABLE

pytestmark = needs_gpu
SHAPE = tiny(layers=3, types=("q4_K/q6_K", "q4_K"))
ROUTER = {ROUTER_VARIABLE: "1"}


def cached(slots, environment, shape=SHAPE, **options):
    return stack_of(shape, {SLOTS_VARIABLE: str(slots), DEBUG_VARIABLE: "1", **environment}, skew=0.7, **options)


def report(stack, capsys):
    stack.cache.end_request()
    stack.cache.close()
    return capsys.readouterr().err


@pytest.mark.parametrize(
    ("slots", "environment", "flagged_only", "speculative", "proof"),
    [
        pytest.param(12, {}, False, False, "decode_legacy=0 cache_hits=[1-9]", id="grouped"),
        pytest.param(12, ROUTER, False, False, "useful_experts=[1-9]", id="early-router"),
        pytest.param(12, ROUTER, True, True, "useful_experts=[1-9]", id="speculative"),
        pytest.param(12, {}, True, False, "phase=decode .* l1_evictions=[1-9]", id="legacy"),
        pytest.param(4, ROUTER, False, False, "decode_grouped=[1-9].* decode_legacy=[1-9]", id="both-in-turn"),
        pytest.param(2, {}, False, False, "phase=decode .* overflow_ops=[1-9]", id="overflow"),
        pytest.param(2, {}, False, True, "host_calls=[1-9]", id="host-staged"),
        pytest.param(12, {"GGML_CUDA_NO_PINNED": "1"}, False, True, "required_unsupported=[1-9]", id="pageable"),
        pytest.param(1024, ROUTER, False, False, "cache_hits=[1-9]", id="more-slots-than-experts"),
    ],
)
def test_the_cache_changes_no_byte(capsys, slots, environment, flagged_only, speculative, proof):
    widths = [1] * 5 + [3] * 4 + [1] * 3
    stack = cached(slots, environment, flagged_only=flagged_only)
    assert outputs(stack, widths, speculative=speculative)[0] == outputs(stack_of(SHAPE, skew=0.7), widths)[0]
    assert re.search(proof, report(stack, capsys))


def test_a_prompt_gives_the_same_bytes_and_keeps_the_graph():
    results = []
    for stack in (stack_of(SHAPE, skew=0.7), cached(12, ROUTER)):
        steps = [outputs(stack, [1] * 3), outputs(stack, [40], decode=False), outputs(stack, [1])]
        results.append([result for result, _ in steps])
    assert results[0] == results[1]
    assert stack.mode == "replay"


def test_the_router_changes_no_hit(capsys):
    counts = []
    for stack in (cached(8, {}), cached(8, ROUTER)):
        outputs(stack, [2] * 8)
        counts.append(re.findall(r"cache_hits=\d+ cache_misses=\d+", report(stack, capsys)))
    assert counts[0] == counts[1] != []


def test_each_dormancy_reason_is_printed_once(capsys):
    stack = cached(12, ROUTER)
    for _ in range(2):
        outputs(stack, [8], decode=False)
        outputs(stack, [1, 1, 1, 2, 4])
    assert re.findall("moe-early-router: (.*)", capsys.readouterr().err) == [
        "outcome-not-decode-grouped outcome=0",
        "dormant awaiting captured graph",
        "graph coverage=2/3",
        "outcome-not-decode-grouped outcome=2",
    ]


@pytest.mark.parametrize("layers", [1, 2])
def test_the_router_runs_in_the_shortest_stacks(layers):
    shape = tiny(layers=layers)
    assert outputs(cached(4, ROUTER, shape), [1] * 4) == outputs(stack_of(shape, skew=0.7), [1] * 4)
