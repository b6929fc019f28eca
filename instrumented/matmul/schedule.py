"""From a plan to its launches on one GPU. Needs only the GPU's description."""

from moetrace.instrumented.gpu import Gpu
from moetrace.instrumented.matmul import fallback, floats, mmq, mmvq
from moetrace.instrumented.matmul.checks import checked
from moetrace.instrumented.matmul.launches import Schedule
from moetrace.instrumented.matmul.plan import Plan


def schedule_of(plan: Plan, gpu: Gpu) -> Schedule:
    node = checked(plan.node)
    if plan.variant:
        return mmvq.schedule(node, plan.variant, plan.options, gpu)
    by_path = {"mmvf": floats.mmvf, "mmf": floats.mmf, "mmq": mmq.schedule, "sync_fallback": fallback.schedule}
    return by_path[plan.path](node, plan.options, gpu)
