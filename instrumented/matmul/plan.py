"""Which path a node takes: by the fork's rules, by the tuned policy, or by force. Needs no GPU."""

from dataclasses import dataclass, replace

from moetrace.instrumented.matmul import tuned
from moetrace.instrumented.matmul.checks import SizedNode, checked
from moetrace.instrumented.matmul.options import Options
from moetrace.instrumented.matmul.settling import settled
from moetrace.rules.cuda import grouped
from moetrace.rules.cuda.ceilings import BASE_CEILING, FORK_CEILING
from moetrace.rules.cuda.ladder import Decision, decide, fuses_gate_up
from moetrace.rules.cuda.node import Node, Setup
from moetrace.rules.errors import MoetraceError

_FUSING_PATHS = ("mmvq", "mmvf")
_VARIANT_WIDTHS = {
    "single": (1, 1),
    "grouped": (grouped.MIN_WIDTH, grouped.MAX_WIDTH),
    "moe": (2, FORK_CEILING),
    "tokenwise": (2, FORK_CEILING),
    "generic": (2, BASE_CEILING),
}


@dataclass(frozen=True)
class Plan:
    """`forced` says that the fork would have chosen otherwise. In `options`, the policy has made its choices."""

    node: Node
    path: str
    variant: str | None
    reason: str | None
    mmvq_max: int
    failed: tuple[str, ...]
    forced: bool
    options: Options


def plan_matmul(node: Node, setup: Setup, options: Options | None = None) -> Plan:
    options, sized = options or Options(), checked(node)
    fork = decide(node, setup)
    path, variant = _choose(sized, setup, options, fork)
    if objection := _objection(node, path, variant, setup, options):
        raise MoetraceError(f"{node.type} at width {node.width} cannot take {variant or path}: {objection}")
    if variant == "grouped":
        reason, failed = None, tuple[str, ...]()
    else:
        reason = None if variant in (None, "single") else fork.reason or "forced"
        failed = fork.failed or ("forced",)
    forced = (path, variant) != (fork.path, fork.variant)
    return Plan(node, path, variant, reason, fork.mmvq_max, failed, forced, settled(options, sized, path, setup))


def can_fuse(node: Node, setup: Setup, options: Options | None = None) -> bool:
    """Whether gate and up, both of this shape, become one launch."""
    options = options or Options()
    if options.policy == "fork" and not (options.path or options.variant):
        return fuses_gate_up(node, setup)
    return setup.switches.fusion and plan_matmul(replace(node, fused=False), setup, options).path in _FUSING_PATHS


def _choose(node: SizedNode, setup: Setup, options: Options, fork: Decision) -> tuple[str, str | None]:
    if options.variant:
        return "mmvq", options.variant
    if options.path:
        path = options.path
    elif options.mmvf and not node.quantized and node.width <= BASE_CEILING:
        path = "mmvf"
    else:
        path = tuned.path(node) if options.policy == "tuned" else str(fork.path)
    if path != "mmvq":
        return path, None
    return path, tuned.variant(node) if options.policy == "tuned" else fork.variant or "moe"


def _objection(node: Node, path: str, variant: str | None, setup: Setup, options: Options) -> str | None:
    if path != "sync_fallback" and node.quantized != (path in ("mmvq", "mmq")):
        return f"it is for {'float' if node.quantized else 'quantized'} experts"
    if node.fused and path not in _FUSING_PATHS:
        return "only mmvq and mmvf fuse gate and up"
    if variant is None:
        return None
    narrowest, widest = _VARIANT_WIDTHS[variant]
    if variant == "grouped" and options.policy == "tuned":
        widest = grouped.MAX_PAIRS
    if not narrowest <= node.width <= widest:
        return "it is for width 1" if widest == 1 else f"it is for widths {narrowest} to {widest}"
    if variant == "grouped" and options.policy == "fork" and node.type not in setup.producer.backend.grouped_types:
        return "this type has no grouped kernel in the fork; the tuned policy has one"
    if variant == "grouped" and node.pairs > grouped.MAX_PAIRS:
        return f"it takes up to {grouped.MAX_PAIRS} pairs of token and expert, not {node.pairs}"
    return None
