"""The gates of the fork's grouped MMVQ kernel."""

from collections.abc import Callable
from dataclasses import dataclass

from moetrace.rules.cuda.node import Node, Setup

MIN_WIDTH = 2
MAX_WIDTH = 16
MAX_PAIRS = 256


def flag_on(setup: Setup) -> bool:
    return not setup.device.is_amd if setup.switches.grouped is None else setup.switches.grouped


def type_enabled(type_name: str, setup: Setup) -> bool:
    mask = setup.switches.grouped_types
    if mask is None:
        mask = setup.producer.backend.grouped_mask
    return bool(mask & setup.producer.backend.grouped_types.get(type_name, 0))


def architecture_supported(setup: Setup) -> bool:
    return setup.device.cc >= 750 or (setup.producer.backend.grouped_on_rdna and setup.device.is_rdna3_or_4)


def device_selected(setup: Setup) -> bool:
    return setup.switches.grouped_device < 0 or setup.switches.grouped_device == setup.device.index


def _outside_q5_0_shape(node: Node, setup: Setup) -> bool:
    """Version 6 groups q5_0 in a single shape."""
    if node.type != "q5_0" or "q5_0" not in setup.producer.backend.grouped_types:
        return False
    shape = (setup.device.cc, node.width, node.top_k, node.k or 704, node.rows or 2816)
    return shape != (860, 16, 8, 704, 2816) or node.fused


@dataclass(frozen=True)
class Gate:
    code: str
    fails: Callable[[Node, Setup], bool]


# In the order that the fork tests them; it prints only the first that fails.
REASON_GATES = (
    Gate("pairs_gt_256", lambda node, _: node.width <= MAX_WIDTH and node.pairs > MAX_PAIRS),
    Gate("flag_off", lambda _, setup: not flag_on(setup)),
    Gate("unsupported_type", lambda node, setup: node.quantized and not type_enabled(node.type, setup)),
    Gate(
        "unsupported_arch",
        lambda _, setup: setup.producer.backend.grouped_on_rdna and not architecture_supported(setup),
    ),
    Gate("device_filtered", lambda _, setup: not device_selected(setup)),
    Gate("dispatch_rejected", _outside_q5_0_shape),
)
REASONS = tuple(gate.code for gate in REASON_GATES)


def failed_reasons(node: Node, setup: Setup) -> tuple[str, ...]:
    return tuple(gate.code for gate in REASON_GATES if gate.fails(node, setup))


def unprinted_blockers(type_is_quantized: bool, width: int, mmvq_max: int | None) -> tuple[str, ...]:
    """The gates that keep a node from the grouped kernel before any reason is printed."""
    gates = {
        "single_token": width < MIN_WIDTH,
        "too_wide": width > MAX_WIDTH,
        "float_experts": not type_is_quantized,
        "above_mmvq_ceiling": type_is_quantized and mmvq_max is not None and mmvq_max < width <= MAX_WIDTH,
    }
    return tuple(code for code, fails in gates.items() if fails)
