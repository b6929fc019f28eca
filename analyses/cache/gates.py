"""The chains of gates. A gate fails on a proven blocker, passes on a line that shows it, and is otherwise unknown."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from moetrace.analyses.cache.causes import proven
from moetrace.analyses.cache.runs import Places
from moetrace.analyses.verdicts import Blocker, GateCheck


@dataclass(frozen=True)
class Gate:
    name: str
    condition: str
    codes: tuple[str, ...] = ()


_STRUCTURE = (
    *("descriptor", "source", "geometry", "duplicate_role", "mixed_ids", "unsupported_auxiliary"),
    *("external_consumer", "missing_role", "unproven"),
)
CACHE_GATES = (
    Gate("dump", "the build prints the cache's counters", ("dynamic_backend",)),
    Gate("debug_switch", "the debug switch is on and stdout is saved", ("debug_off", "stdout_missing")),
    Gate("verbosity", "the verbosity is 4 or more and stderr is saved", ("low_verbosity",)),
    Gate("slots", "the cache has slots", ("cache_off",)),
    Gate("cache_backed", "the experts are in the cache's buffer", ("not_cache_backed",)),
    Gate("fits", "a decode step's experts fit the slots", ("too_few_slots",)),
)
GROUPED_GATES = (
    Gate("cache", "the experts are cached", ("cache_off", "not_cache_backed")),
    Gate("registered", "the layers are registered as groups", ("no_groups", "coverage")),
    Gate("decode", "a graph is planned as decode", ("prefill_only", "unflagged_decode")),
    Gate("routes_fit", "top_k x the tokens in a step <= slots", ("too_few_slots", "execution")),
    Gate("kernels", "grouped kernels support the experts", ("capability", "consumer_equivalence")),
    Gate("route", "the routing is in the experts' graph split", ("route",)),
    Gate("structure", "the graph has a supported structure", _STRUCTURE),
    Gate("addressable", "the GPU can address the host weights", ("materialization",)),
    Gate("plan", "every group of the split is eligible", ("fallback", "required_unsupported", "certificate_failed")),
    Gate("run", "the executions start and complete", ("stream", "not_admitted", "grouped_error")),
)
ROUTER_GATES = (
    Gate("switch", "the router is switched on", ("router_off",)),
    Gate("captured", "a CUDA graph is captured, where the build needs one", ("no_captured_graph",)),
    Gate(
        "grouped_decode",
        "the plan is DECODE_GROUPED and runs from the slots",
        tuple(code for gate in GROUPED_GATES for code in gate.codes),
    ),
    Gate("main_graph", "the graph is not a separate draft's", ("draft_graph",)),
    Gate("lookahead", "the look-ahead settings agree", ("lookahead",)),
    Gate(
        "recognised", "the layers' routers are recognised, and its buffers fit", ("router_unbound", "router_disabled")
    ),
    Gate("prefetching", "layers are bound to the router"),
)


def walk(gates: Iterable[Gate], blockers: Sequence[Blocker], passed: Mapping[str, Places]) -> tuple[GateCheck, ...]:
    """`passed` has the gates that are known to hold, with the lines that show it."""
    failures = proven(blockers)
    doubted = {found.code for found in blockers if found.basis == "suspected"}

    def check(gate: Gate) -> GateCheck:
        if failure := next((found for found in failures if found.code in gate.codes), None):
            return GateCheck(gate.name, "failed", failure.title, failure.evidence)
        if gate.name in passed and doubted.isdisjoint(gate.codes):
            return GateCheck(gate.name, "passed", gate.condition, passed[gate.name])
        return GateCheck(gate.name, "unknown", gate.condition)

    return tuple(map(check, gates))


def shown(**places: Places) -> dict[str, Places]:
    """The gates for which there is a line."""
    return {name: at[:1] for name, at in places.items() if at}
