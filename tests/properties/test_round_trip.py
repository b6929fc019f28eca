"""What the kernels' telemetry writes, as text or as JSON Lines, the log reader reads back."""

import io

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from moetrace.instrumented.gpu import Gpu
from moetrace.instrumented.matmul import TYPES, Options, plan_matmul
from moetrace.instrumented.telemetry import Site, Telemetry
from moetrace.parsers.log.reader import other_frames, read_log
from moetrace.rules.cuda.graphs import node_eligibility
from moetrace.rules.cuda.node import Node, Setup
from moetrace.rules.environment import DISPATCH_VARIABLES, read_switches
from moetrace.rules.errors import MoetraceError

GPU = Gpu(1, "NVIDIA H100 80GB HBM3", 900, 80 << 30, 132, 227 << 10)
# A name is raw text to the producer, and may look like the keys that follow it.
NAMES = st.sampled_from(["ffn_moe_down-3", "node_7", "", "x (view)", "a type=f16 step=3", 'é "b", {c}', "a=b id=1"])
VALUES = st.sampled_from(["0", "1", "", "true", "7", "a b", "it's", '"1"', "$(x);é", "x=y", "*"])
ENVIRONMENTS = st.dictionaries(st.sampled_from(sorted(DISPATCH_VARIABLES)), VALUES, max_size=4)
OPTIONS = st.sampled_from([Options(), Options(policy="tuned"), Options(variant="moe"), Options(path="sync_fallback")])


@st.composite
def sites(draw, setup):
    top_k = draw(st.sampled_from([1, 2, 8, 20]))
    sizes = {"width": st.integers(1, 20) | st.just(512), "ne11": st.sampled_from([1, top_k]), "fused": st.booleans()}
    fixed = {"top_k": top_k, "n_experts": 32, "rows": 256, "k": 512}
    node = Node(draw(st.sampled_from(TYPES)), **fixed, **draw(st.fixed_dictionaries(sizes)))
    try:
        return Site(draw(NAMES), draw(st.integers(0, 99)), plan_matmul(node, setup, draw(OPTIONS)))
    except MoetraceError:  # no kernel takes this node that way
        return None


def expected_events(site, eligibility, number, step):
    plan, node = site.plan, site.plan.node
    place = {"layer": site.layer, "device": GPU.index, "rows": node.rows, "k": node.k, "step": step}
    shared = {"type": node.type, "width": node.width, "forced": plan.forced or None, "extra": None, **place}
    named = {"name": site.name, "ne11": node.ne11}
    gates = {"mmvq_ok": eligibility.mmvq_ok, "mmq_ok": bool(eligibility.mmq_ok), "mmvq_max": eligibility.mmvq_max}
    yield {"event": "graph", **shared, **named, **gates, "node_eligible": bool(eligibility.eligible)}
    shared |= {"pairs": node.pairs, "n_experts": node.n_experts, "fused": node.fused, "id": number}
    shared |= {"failed": ",".join(plan.failed) or "none"}
    if not (node.fused and plan.path == "mmvq"):
        yield {
            "event": "dispatch",
            **shared,
            **named,
            "top_k": node.top_k,
            "mmvq_max": plan.mmvq_max,
            "path": plan.path,
        }
    if plan.path == "mmvq":
        yield {"event": "mmvq", **shared, "variant": plan.variant, "reason": plan.reason}


@settings(derandomize=True, database=None, deadline=None, max_examples=40, phases=[Phase.generate])
@given(st.data(), ENVIRONMENTS, st.booleans())
def test_every_field_comes_back(data, environment, json_lines):
    setup = Setup(GPU.device, read_switches(environment))
    stream, expected = io.StringIO(), []
    telemetry = Telemetry(stream, json_lines=json_lines)
    telemetry.announce(GPU, environment | {"API_KEY": "secret"})
    for number, site in enumerate(filter(None, data.draw(st.lists(sites(setup), min_size=5, max_size=20)))):
        eligibility = node_eligibility(site.plan.node, setup)
        telemetry.graph_node(site, eligibility, step=number // 3)
        telemetry.execution(site, number, step=number // 3)
        expected += expected_events(site, eligibility, number, number // 3)
    telemetry.warm_up("complete", step=9)

    log = read_log([stream.getvalue()], "log")
    frames = other_frames([log])
    events = zip(log.events().to_dicts(), expected, strict=True)
    assert [{key: event[key] for key in wanted} for event, wanted in events] == expected
    assert (log.unread.height, log.cut) == (0, False)
    assert dict(frames["settings"].select("name", "value").rows()) == environment
    assert frames["devices"].select("device", "name", "cc", "memory_bytes").rows() == [(1, GPU.name, 900, 80 << 30)]
    assert frames["graph_messages"]["kind"].to_list() == ["warmup_complete"]
