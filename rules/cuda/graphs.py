"""The gates of CUDA-graph capture."""

from dataclasses import dataclass

from moetrace.rules.cuda.ceilings import mmvq_ceiling
from moetrace.rules.cuda.ladder import decide
from moetrace.rules.cuda.node import Node, Setup
from moetrace.rules.cuda.tensor_cores import mmq_accepts
from moetrace.rules.producers import Producer

WARM_UP_STEPS = 1  # eager evaluations of an unchanged graph before the one that captures it


@dataclass(frozen=True)
class Eligibility:
    """The fields of an `event=graph` line. None where a missing fact decides it."""

    mmvq_max: int
    mmvq_ok: bool
    mmq_ok: bool | None
    eligible: bool | None


def node_eligibility(node: Node, setup: Setup) -> Eligibility:
    """One ineligible node makes its whole step eager."""
    ceiling = mmvq_ceiling(node.type, setup)
    mmvq_ok = node.width <= ceiling
    mmq_ok = mmq_accepts(node, setup)
    path = decide(node, setup).path
    eligible = path_is_eligible(node.quantized, path, setup.producer)
    return Eligibility(ceiling, mmvq_ok, mmq_ok, eligible)


def path_is_eligible(quantized: bool, path: str | None, producer: Producer) -> bool | None:
    """Whether a node that takes `path` lets its step be captured."""
    veto = producer.backend.graph_veto
    if not quantized and veto != "sync_fallback":
        return False
    if path is None:
        return None
    return path == "mmvq" if veto in ("off_mmvq", "float_or_batch") else path != "sync_fallback"


def process_blockers(setup: Setup) -> tuple[str, ...]:
    """The gates that switch graphs off for the whole process. No graph line is printed when one fails."""
    gates = {
        "disabled_by_env": not setup.switches.graphs,
        "architecture": not setup.device.is_amd and setup.device.cc < setup.producer.backend.graph_cc,
    }
    return tuple(code for code, fails in gates.items() if fails)
