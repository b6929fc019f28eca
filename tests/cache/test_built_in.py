"""llama.cpp's own expert cache and ik_llama.cpp's. The lines are made up, in the shapes that their source prints."""

import pytest

import moetrace

LOAD = """\
0.00.100.000 I llama_model_load_from_file_impl: using device CUDA0 (RTX 4090) (0000:01:00.0) - 23000 MiB free
0.00.200.000 I print_info: n_layer = 48
0.00.200.001 I print_info: n_expert = 128
0.00.200.002 I print_info: n_expert_used = 8
0.00.300.000 I load_tensors: offloaded 49/49 layers to GPU
0.00.300.001 I load_tensors: CUDA0 model buffer size = 1000.00 MiB
0.00.300.002 I load_tensors: CUDA_Host model buffer size = 17000.00 MiB
"""
SIZE = """\
0.00.400.000 I impl:      CUDA0 MoE cache size =  4000.00 MiB for 16800.00 MiB of host experts{}
0.00.400.001 I impl: 48 layers, q4_K:  1462 slots (23.8%)
0.00.500.000 I sched_reserve: graph splits = 146 (with bs=512), 98 (with bs=1)
"""
TOTALS = """\
0.09.000.000 I llama_moe_cache: ubatch <= 8: hits = {}, misses = {}, hit rate = 1.00%, uploaded = 700.50 MiB
0.09.000.001 I llama_moe_cache: ubatch  > 8: hits = 10, misses = 30, hit rate = 25.00%, uploaded = 80.00 MiB
0.09.000.002 I llama_moe_cache: large batches: 5 experts copied from the cache, 13.00 MiB
"""
FULL = "0.09.100.000 I common_memory_breakdown_print: |   - CUDA0 (RTX 4090) | 24000 = {} + (5000 = 1 + 2 + 3) + 9 |\n"
UNCACHED = "0.00.400.000 W impl: MoE cache budget is too small for 6 layers, they are not cached\n"
IK = """\
llama_moe_cache: requested 3000.00 MiB, allocated 2990.00 MiB
llama_moe_cache: ubatch <= 8 hits={} gpu_fills={} cpu_serviced_unique_misses={} unique_keys=1 unique_key_hit_rate=1.0% \
logical_uploaded_bytes=2097152
llama_moe_cache: skipped 96 large-batch and 0 ineligible layer accesses
"""


@pytest.fixture
def explained(tmp_path):
    def explain(*parts):
        (tmp_path / "log").write_text("".join(parts))
        return moetrace.explain(tmp_path / "log")

    return explain


def findings(explanation):
    return {finding.code: finding for finding in explanation.findings}


def larger(explanation):
    return [action for action in explanation.actions if action.code == "larger_cache"]


def test_the_hit_rate_is_generations_and_free_vram_enlarges_the_cache(explained):
    found = explained(LOAD, SIZE.format(""), TOTALS.format(750, 250), FULL.format(3600))
    summary = "Generation finds 75.0% of the experts needed in the cache (3.9 GiB, for 16.4 GiB of experts)."
    assert (found["expert_cache"].state, found["expert_cache"].summary) == ("engaged", summary)
    assert (found["grouped_decode"].state, found["early_router"].state) == ("not_applicable",) * 2
    assert findings(found)["demand_hit_rate"].figures["uploaded_bytes"] == 700.5 * 2**20
    assert findings(found)["batch_hit_rate"].figures["hit_rate"] == 0.25
    assert [action.args for action in larger(found)] == [("--moe-cache-mib", "6912")]
    assert "--moe-expert-cache-size" not in str(found.to_dict())


@pytest.mark.parametrize(("hits", "free"), [(750, 600), (9750, 3600)])
def test_a_full_gpu_or_few_misses_leave_the_size(hits, free, explained):
    assert larger(explained(LOAD, SIZE.format(""), TOTALS.format(hits, 250), FULL.format(free))) == []


@pytest.mark.parametrize("share", ["", ", 0% of the misses on the CPU"])
def test_the_cpu_share_is_advised_only_to_builds_that_have_it(share, explained):
    message = findings(explained(LOAD, SIZE.format(share), TOTALS.format(100, 900)))["cache_thrashes"].message
    assert ("--moe-cache-mib 0" in message, "--moe-cache-cpu-share" in message) == (True, bool(share))


def test_a_running_server_has_no_hit_rate_yet(explained):
    verdict = explained(LOAD, SIZE.format(""))["expert_cache"]
    assert (verdict.state, "%" in verdict.summary, "Ctrl-C" in verdict.summary) == ("engaged", False, True)


@pytest.mark.parametrize(
    ("log", "state", "code"),
    [
        (LOAD + UNCACHED + SIZE.format(""), "partial", "too_few_slots"),
        (
            UNCACHED + "E llama_init_from_model: MoE cache is too small to hold the experts\n",
            "dormant",
            "too_few_slots",
        ),
        (
            "W impl: no layer has all of its experts in host memory, MoE cache is disabled\n",
            "dormant",
            "not_cache_backed",
        ),
        (IK.format(0, 0, 0), "dormant", "prefill_only"),
    ],
)
def test_blockers(log, state, code, explained):
    verdict = explained(log)["expert_cache"]
    assert (verdict.state, [blocker.code for blocker in verdict.blockers]) == (state, [code])


def test_iks_misses_on_the_cpu_are_misses(explained):
    found = explained("llama_init_from_model: fused_moe = 1\n", IK.format(600, 300, 100))
    assert (found["expert_cache"].state, findings(found)["demand_hit_rate"].figures["hit_rate"]) == ("engaged", 0.6)
    assert [(action.args, "--moe" in action.summary) for action in larger(found)] == [((), False)]


def test_a_cut_counter_gives_no_rate(explained):
    found = explained(LOAD, SIZE.format(""), TOTALS.format(750, 250).partition("250")[0] + "2")
    assert ("demand_hit_rate" in findings(found), found["expert_cache"].state) == (False, "engaged")
