"""An expert matmul at its place in a model, and the fields that telemetry gives for it: the fork's, then ours."""

from dataclasses import dataclass

from moetrace.instrumented.matmul import Plan
from moetrace.rules.cuda.graphs import Eligibility

Fields = dict[str, object]  # in printed order; None is left out


@dataclass(frozen=True, eq=False)  # hashed by identity, since it is looked up for every line
class Site:
    name: str
    layer: int
    plan: Plan


def graph_fields(site: Site, device: int, eligibility: Eligibility, veto: str | None) -> Fields:
    node = site.plan.node
    return {
        "name": site.name,
        "type": node.type,
        "ne11": node.ne11,
        "width": node.width,
        "mmvq_max": eligibility.mmvq_max,
        "mmvq_ok": int(eligibility.mmvq_ok),
        "mmq_ok": int(bool(eligibility.mmq_ok)),
        "node_eligible": int(bool(eligibility.eligible)),
        **_place(site, device),
        "forced": 1 if site.plan.forced else None,
        "failed": veto,
    }


def execution_fields(site: Site, device: int) -> dict[str, Fields]:
    """By event. As in the fork, a fused MMVQ launch has no dispatch line. A fused float one, silent there, gets one."""
    plan, node, place = site.plan, site.plan.node, _place(site, device)
    outcome = {
        "fused": int(node.fused),
        "forced": 1 if plan.forced else None,
        "failed": ",".join(plan.failed) or "none",
    }
    events: dict[str, Fields] = {}
    if plan.path != "mmvq" or not node.fused:
        head = {"name": site.name, "type": node.type, "ne11": node.ne11, "width": node.width, "pairs": node.pairs}
        choice = {"n_experts": node.n_experts, "top_k": node.top_k, "mmvq_max": plan.mmvq_max, "path": plan.path}
        events["dispatch"] = {**head, **choice, **place, **outcome}
    if plan.path == "mmvq":
        head = {"type": node.type, "width": node.width, "pairs": node.pairs}
        choice = {"variant": plan.variant, "reason": plan.reason}
        events["mmvq"] = {**head, **choice, **place, "n_experts": node.n_experts, **outcome}
    return events


def range_fields(site: Site) -> Fields:
    plan, node = site.plan, site.plan.node
    shape = {"layer": site.layer, "type": node.type, "width": node.width, "top_k": node.top_k}
    return {**shape, "path": plan.path, "variant": plan.variant, "fused": int(node.fused), "name": site.name}


def _place(site: Site, device: int) -> Fields:
    return {"layer": site.layer, "device": device, "rows": site.plan.node.rows, "k": site.plan.node.k}
