import argparse
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from matmul.cases import CARDS, H100, SMALL_GPU, plan_on

from moetrace.instrumented.matmul import TYPES, ExpertWeights, Options, can_fuse, check_host_ids, plan_matmul
from moetrace.instrumented.matmul.flags import add_option_flags, options_from
from moetrace.instrumented.matmul.schedule import schedule_of
from moetrace.rules import ggml_types
from moetrace.rules.cuda.node import Node, Setup
from moetrace.rules.environment import read_switches
from moetrace.rules.errors import MoetraceError


def node(type_name="q4_K", width=4, **changes):
    return replace(Node(type_name, width, top_k=8, n_experts=128, rows=768, k=2048), **changes)


def kernels(plan):
    return [launch.source.name.removeprefix("moetrace_") for launch in schedule_of(plan, H100).launches]


@pytest.mark.parametrize(
    ("type_name", "width", "environment", "expected"),
    [
        ("q4_K", 1, {}, ["mmvq_single_q4_K"]),
        ("q6_K", 16, {}, ["mmvq_grouped_q6_K"]),
        ("iq4_nl", 4, {}, ["quantize_iq4_nl", "mmvq_moe_iq4_nl"]),
        ("q4_K", 4, {"GROUPED": "0"}, ["quantize_q4_K", "mmvq_moe_q4_K"]),
        ("q4_K", 4, {"GROUPED": "0", "TOKENWISE": "1"}, ["quantize_q4_K", "mmvq_tokenwise_q4_K"]),
        ("q4_K", 4, {"GROUPED": "0", "KERNEL": "0"}, ["quantize_q4_K", "mmvq_generic_q4_K"]),
        ("q8_0", 17, {}, ["quantize_sort_q8_0", "mmq_q8_0", "mmq_fixup_q8_0"]),
        ("f16", 16, {}, ["mmf_f16"]),
        ("bf16", 17, {}, ["quantize_sort_bf16", "mmf_tiles_bf16"]),
        ("f16", 513, {}, ["gather_f16", "scatter_f16"]),
    ],
)
def test_the_forks_variables_choose_the_kernels(type_name, width, environment, expected):
    prefixes = {"GROUPED": "DFLASH_MMID_"}
    variables = {prefixes.get(name, "DFLASH_CUDA_MMVQ_MOE_") + name: value for name, value in environment.items()}
    plan = plan_matmul(node(type_name, width), Setup(H100.device, read_switches(variables)))
    assert kernels(plan) == expected
    assert not plan.forced


@pytest.mark.parametrize(
    ("type_name", "width", "switches", "expected"),
    [
        ("q4_K", 2048, {}, ["quantize_bin_q4_K", "mmq_wgmma_q4_K"]),
        ("f16", 2048, {}, ["quantize_bin_f16", "mmf_wgmma_f16"]),
        ("q4_K", 32, {}, ["mmvq_grouped_q4_K"]),
        ("q4_K", 33, {}, ["quantize_bin_q4_K", "mmq_wgmma_q4_K"]),
        ("mxfp4", 8, {}, ["mmvq_grouped_mxfp4"]),
        ("q4_K", 2048, {"shards": 2}, ["quantize_bin_q4_K", "mmq_wgmma_q4_K", "mmq_wgmma_q4_K"]),
        ("q4_K", 2048, {"wgmma": False}, ["quantize_sort_q4_K", "mmq_q4_K"]),
        ("q4_K", 2048, {"cp_async": False}, ["quantize_sort_q4_K", "mmq_q4_K"]),
        ("q4_K", 2048, {"stream_k": True}, ["quantize_sort_q4_K", "mmq_q4_K", "mmq_fixup_q4_K"]),
        ("f16", 2048, {"unroll": 2}, ["quantize_sort_f16", "mmf_tiles_f16"]),
    ],
)
def test_the_tuned_policy_takes_wgmma_unless_a_switch_belongs_to_the_other_tiles(type_name, width, switches, expected):
    assert kernels(plan_on(H100, node(type_name, width), Options(policy="tuned", **switches))) == expected


def test_long_rows_with_few_tokens_keep_the_mma_tiles_where_bulk_copies_cannot_take_them():
    nodes = [node("q6_K", width, k=7168, rows=rows) for width, rows in ((32, 2047), (512, 2047), (32, 2048))]
    plans = [plan_on(H100, one, Options(policy="tuned")) for one in nodes]
    assert [kernels(plan)[1] for plan in plans] == ["mmq_q6_K", "mmq_wgmma_q6_K", "mmq_wgmma_q6_K"]


@pytest.mark.parametrize("prefetch", [False, True])
@pytest.mark.parametrize(("k", "rows"), [(2048, 768), (768, 2048), (512, 2048)])
def test_one_token_keeps_nearly_every_multiprocessor_busy(k, rows, prefetch):
    plan = plan_on(H100, node(width=1, k=k, rows=rows), Options(policy="tuned", prefetch=prefetch))
    assert np.prod(schedule_of(plan, H100).launches[0].grid) == 128


@pytest.mark.parametrize("cc", [800, 890, 1000, 1200])
@pytest.mark.parametrize("width", [1, 4, 2048])
def test_only_hopper_takes_hoppers_switches(cc, width):
    switches = {"wgmma": True, "bulk_copies": True, "prefetch": True}
    options = plan_on(replace(H100, cc=cc), node(width=width), Options(policy="tuned", **switches)).options
    assert not any(getattr(options, name) for name in switches)


@pytest.mark.parametrize(
    ("type_name", "k", "rows", "bulk"),
    [
        ("q6_K", 2048, 77, True),
        ("q6_K", 768, 80, True),
        ("q6_K", 768, 77, False),
        ("mxfp4", 2880, 2880, True),
        ("mxfp4", 2848, 2880, False),
    ],
)
def test_bulk_copies_need_rows_or_bundles_that_start_on_16_bytes(type_name, k, rows, bulk):
    options = plan_on(H100, node(type_name, 512, k=k, rows=rows), Options(policy="tuned")).options
    assert (options.wgmma, options.bulk_copies) == (True, bulk)


@pytest.mark.parametrize("type_name", ["mxfp4", "iq4_xs", "q3_K", "q5_0"])
def test_types_that_the_fork_does_not_group_take_its_other_kernels(type_name):
    plans = [plan_on(H100, node(type_name, width), Options()) for width in (1, 2, 16, 17)]
    assert [plan.variant or plan.path for plan in plans] == ["single", "moe", "moe", "mmq"]


def test_forcing_is_reported():
    plan = plan_on(H100, node(), Options(variant="moe"))
    assert (plan.path, plan.variant, plan.reason, plan.failed, plan.forced) == (
        "mmvq",
        "moe",
        "forced",
        ("forced",),
        True,
    )
    switched_off = Setup(H100.device, read_switches({"DFLASH_MMID_GROUPED": "0"}))
    plan = plan_matmul(node(), switched_off, Options(variant="grouped"))
    assert (plan.reason, plan.failed, plan.forced) == (None, (), True)
    assert not plan_on(H100, node(), Options(path="mmvq")).forced


def test_a_tensor_split_runs_shard_by_shard_without_stream_k():
    assert kernels(plan_on(H100, node(width=64), Options(shards=3)))[1:] == ["mmq_q4_K"] * 3
    assert (
        kernels(plan_on(H100, node(width=64), Options(shards=2, stream_k=True)))[1:]
        == ["mmq_q4_K", "mmq_fixup_q4_K"] * 2
    )


def test_mmvf_and_fusion():
    setup = Setup(H100.device)
    assert [plan_on(H100, node("f16", width), Options(mmvf=True)).path for width in (8, 9)] == ["mmvf", "mmf"]
    assert [can_fuse(node(width=width), setup) for width in (1, 16, 17)] == [True, True, False]
    assert not can_fuse(node(), setup, Options(path="mmq"))
    assert not can_fuse(
        node(), Setup(H100.device, read_switches({"GGML_CUDA_DISABLE_FUSION": ""})), Options(variant="moe")
    )


@pytest.mark.parametrize(
    ("bad", "options", "message"),
    [
        (node("q2_K"), {}, "no kernel for type 'q2_K'"),
        (node(k=2080), {}, "q4_K needs k to be a multiple of 256, not 2080"),
        (node("f16", k=12), {}, "multiple of 8"),
        (node(width=0), {}, "width must be a whole number between 1 and"),
        (node(rows=None), {}, "rows must be"),
        (node(ne11=3), {}, "one for each of its 8 slots, not 3"),
        (node(), {"path": "mmf"}, "cannot take mmf: it is for float experts"),
        (node("f16"), {"variant": "moe"}, "it is for quantized experts"),
        (node(), {"variant": "single"}, "it is for width 1"),
        (node(width=9), {"variant": "generic"}, "widths 2 to 8"),
        (node("iq4_nl"), {"variant": "grouped"}, "no grouped kernel"),
        (node(width=16, top_k=17), {"variant": "grouped"}, "up to 256 pairs"),
        (node(width=17, fused=True), {}, "only mmvq and mmvf fuse"),
        (node(), {"path": "mmq", "variant": "moe"}, "belongs to mmvq"),
        (node(), {"wgmma": True, "stream_k": True}, "has no stream-k"),
        (node(), {"shards": 0}, "shards cannot be 0; it can be 1 to 64"),
        (node(), {"unroll": 3}, "it can be 1, 2, 4, 8"),
    ],
)
def test_what_cannot_run_is_refused(bad, options, message):
    with pytest.raises(MoetraceError, match=message):
        plan_on(H100, bad, Options(**options))


def test_bad_ids_and_sizes_on_the_host():
    check_host_ids(np.array([[0, 7]]), 8)
    with pytest.raises(MoetraceError, match=r"ids\[1, 0\] is 8, and the experts are 0 to 7"):
        check_host_ids(np.array([[0, 7], [8, -1]]), 8)
    with pytest.raises(MoetraceError, match="must be integers"):
        check_host_ids(np.zeros((1, 2)), 8)
    with pytest.raises(MoetraceError, match="takes 288 bytes, and the data has 287"):
        ExpertWeights(type="q4_K", n_experts=1, rows=2, k=256, data=np.zeros(287, np.uint8))


@pytest.mark.parametrize("device", [H100, SMALL_GPU, *CARDS.values()], ids=["large", "small", *CARDS])
@pytest.mark.parametrize("policy", ["fork", "tuned"])
def test_every_launch_is_within_the_gpus_limits(device, policy):
    shapes = [(256, 1, 1, 1), (2048, 512, 512, 10), (28672, 8192, 8, 2), (7168, 2048, 4096, 32), (512, 2**18, 2, 1)]
    for (k, rows, n_experts, top_k), type_name, width in product(shapes, TYPES, (1, 2, 3, 9, 16, 17, 200, 2**15)):
        plan = plan_on(device, Node(type_name, width, top_k, n_experts, 1, rows, k), Options(policy=policy))
        for launch in schedule_of(plan, device).launches:
            assert min(launch.grid) >= 1 and max(launch.grid[1:]) < 2**16, plan
            assert 32 <= np.prod(launch.block) <= 1024, plan
            assert launch.shared_bytes <= device.shared_bytes - 1024, plan


@pytest.mark.parametrize("type_name", ["q4_0", "q5_0", "q8_0", "mxfp4", "q3_K", "q6_K", "iq4_xs"])
def test_rows_with_any_drift_fit_hoppers_shared_memory(type_name):
    block = ggml_types.TYPES[type_name].block_size
    for k, width in product(range(2048, 2048 + 8 * block, block), (1, 16, 64, 512, 2650)):
        schedule = schedule_of(plan_on(H100, node(type_name, width, k=k), Options(policy="tuned")), H100)
        assert schedule.launches[-1].shared_bytes <= H100.shared_bytes - 1024
        assert schedule.box is None or schedule.box.line_bytes <= 1024


def test_flags_spell_every_option():
    parser = argparse.ArgumentParser()
    add_option_flags(parser)
    assert options_from(parser.parse_args([])) == Options()
    given = parser.parse_args(["--policy=tuned", "--no-cp-async", "--stream-k", "--shards=4", "--unroll=2"])
    assert options_from(given) == Options(policy="tuned", cp_async=False, stream_k=True, shards=4, unroll=2)


@pytest.mark.parametrize("wgmma", [False, True])
def test_more_tiles_than_the_kernels_can_number_are_refused(wgmma):
    node = Node("q4_K", 2**15, top_k=1, n_experts=4096, ne11=1, rows=2**18, k=256)
    with pytest.raises(MoetraceError, match="too many tiles at width 32768"):
        schedule_of(plan_on(H100, node, Options(path="mmq", wgmma=wgmma, skip_empty_tiles=False)), H100)
