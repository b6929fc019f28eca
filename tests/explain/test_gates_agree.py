"""On logs that the fork would print for random builds, devices, settings and nodes, all answers name the same gates."""

import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

import moetrace
from moetrace.analyses.views.funnel import gate_funnel
from moetrace.rules.cuda.graphs import node_eligibility, process_blockers
from moetrace.rules.cuda.ladder import decide
from moetrace.rules.cuda.node import Node, Setup
from moetrace.rules.devices import Device
from moetrace.rules.environment import read_switches
from moetrace.rules.gates import GATES
from moetrace.rules.producers import LUCEBOX, LUCEBOX_RENAMED

SWITCHES = {
    "MMID_GROUPED": ("0", "1", "true"),
    "MMID_GROUPED_TYPES": ("1", "6", "all"),
    "CUDA_MMVQ_MOE_KERNEL": ("0",),
    "CUDA_MMVQ_MOE_TOKENWISE": ("1",),
}
NODES = st.builds(
    Node,
    st.sampled_from(["q4_K", "q6_K", "q5_0", "iq4_nl", "f16"]),
    st.sampled_from([1, 2, 4, 9, 16, 17]),
    st.sampled_from([8, 20]),
    st.just(64),
    rows=st.just(512),
    k=st.just(512),
)


def printed(nodes, setup, banner):
    lines = [f"  Device 0: GPU, compute capability {setup.device.cc / 100:.1f}, VMM: yes"] * banner
    names = [f"ffn_moe_down-{layer}" for layer in range(len(nodes))]
    for _ in range(6):
        for name, node in zip(names, [] if process_blockers(setup) else nodes, strict=False):
            gates = node_eligibility(node, setup)
            lines.append(
                f"[dflash-mmid] event=graph name={name} type={node.type} ne11={node.top_k} width={node.width} "
                f"mmvq_max={gates.mmvq_max} mmvq_ok={gates.mmvq_ok:d} mmq_ok={gates.mmq_ok:d} "
                f"node_eligible={gates.eligible:d}"
            )
        for name, node in zip(names, nodes, strict=True):
            taken, shape = decide(node, setup), f"width={node.width} pairs={node.pairs}"
            lines.append(
                f"[dflash-mmid] event=dispatch name={name} type={node.type} ne11={node.top_k} {shape} "
                f"n_experts=64 top_k={node.top_k} mmvq_max={taken.mmvq_max} path={taken.path}"
            )
            if taken.variant:
                reason = f" reason={taken.reason}" if taken.reason else ""
                lines.append(f"[dflash-mmid] event=mmvq type={node.type} {shape} variant={taken.variant}{reason}")
    return "\n".join(lines) + "\n"


def said(explanation):
    return [
        (verdict.state, [(found.code, found.executions, found.expected) for found in verdict.blockers])
        for verdict in explanation.verdicts[:2]
    ]


@pytest.fixture
def run_of(tmp_path):
    def make(producer, cc, switches, nodes, stated):
        environment = {producer.variable_prefix + name: value for name, value in switches.items()}
        setup = Setup(Device(cc), read_switches(environment, producer), producer)
        (tmp_path / "log").write_text(printed(nodes, setup, banner=stated))
        environment[f"{producer.variable_prefix}MMID_TELEMETRY"] = "1"
        return moetrace.load(tmp_path / "log", env=environment if stated else None), setup

    return make


@pytest.mark.slow
@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.sampled_from([LUCEBOX, LUCEBOX_RENAMED]),
    st.sampled_from([900, 860, 750]),
    st.fixed_dictionaries({}, optional={name: st.sampled_from(values) for name, values in SWITCHES.items()}),
    st.lists(NODES, min_size=1, max_size=3),
    st.booleans(),
)
@example(LUCEBOX_RENAMED, 900, {"MMID_GROUPED": "0"}, [Node("q5_0", 4, 8, 64)], True)
def test_whatif_without_a_change_equals_explain(run_of, producer, cc, switches, nodes, stated):
    capture, setup = run_of(producer, cc, switches, nodes, stated)
    explanation = moetrace.explain(capture)
    assert said(moetrace.whatif(capture, {}).explanation) == said(explanation)

    blockers = explanation["grouped"].blockers
    true = {code for node in nodes for code in decide(node, setup).failed}
    assert {found.code for found in blockers if found.basis != "suspected"} <= true
    if stated:
        assert {found.code for found in blockers} == true
    funnel = gate_funnel(capture, [])
    in_funnel = set(funnel.filter(funnel["basis"].is_not_null())["code"])
    assert {found.code for found in blockers if not found.expected} <= in_funnel <= {found.code for found in blockers}


@pytest.mark.parametrize(
    ("nodes", "first", "actions"),
    [
        ([Node("q4_K", 1, 8, 64)], "single_token", []),
        ([Node("q4_K", 4, 8, 64)], "flag_off", [("flag_off", {"DFLASH_MMID_GROUPED": "1"})]),
        ([Node("iq4_nl", 4, 8, 64)], "unsupported_type", [("unsupported_type", {})]),
        (
            [Node("q4_K", 4, 8, 64), Node("iq4_nl", 4, 8, 64)],
            "flag_off",
            [("flag_off", {"DFLASH_MMID_GROUPED": "1"}), ("unsupported_type", {})],
        ),
    ],
)
def test_a_moot_fix_neither_leads_nor_is_an_action(run_of, nodes, first, actions):
    explanation = moetrace.explain(run_of(LUCEBOX, 900, {"MMID_GROUPED": "0"}, nodes, True)[0])
    assert explanation["grouped"].blockers[0].code == first
    assert [(action.code, action.env) for action in explanation.actions if action.code in GATES] == actions
