"""The gates of CUDA-graph capture."""

from dataclasses import dataclass

from moetrace.rules.cuda.ceilings import mmvq_ceiling
from moetrace.rules.cuda.ladder import decide
from moetrace.rules.cuda.node import Node, Setup
from moetrace.rules.cuda.tensor_cores import mmq_accepts
from moetrace.rules.gates import GRAPH_GATES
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


def vetoes(node: Node, path: str | None, producer: Producer) -> bool:
    """ik_llama.cpp also wants a single token, and no expert matmul but a fused gate and up and the down after it."""
    batched_or_apart = node.width > 1 or (not node.fused and node.ne11 < node.top_k)
    if path is not None and producer.backend.graph_veto == "float_or_batch" and batched_or_apart:
        return True
    return path_is_eligible(node.quantized, path, producer) is False


def process_blockers(setup: Setup) -> tuple[str, ...]:
    return tuple(gate.code for gate in GRAPH_GATES if gate.fails(setup))
