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
    if plan.path == "mmq":
        return mmq.schedule(node, plan.options, gpu)
    if plan.path == "mmf":
        return floats.mmf(node, plan.options, gpu)
    return floats.mmvf(node) if plan.path == "mmvf" else fallback.schedule(node)
