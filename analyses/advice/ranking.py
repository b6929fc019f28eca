"""Puts the actions of all analyses in the order in which to try them."""

from collections.abc import Iterable

from moetrace.analyses.verdicts import Action

_STOPS_EVERYTHING = ("use_gpu", "reduce_memory")
# Waste comes before tuning. Actions of one rank keep the order in which their analysis gave them.
_RANKS = {
    **dict.fromkeys(("join_gate_and_up", "drop_speculation", "keep_prompt_cache"), 0),
    **dict.fromkeys(("allow_offload", "pin_memory", "raise_ubatch", "more_experts_on_gpu"), 1),
    "raise_offload_threshold": 2,
    "threads": 4,
}
_OTHERS = 3


def ranked(actions: Iterable[Action]) -> tuple[Action, ...]:
    """A measured action takes the place of the others of its code. While the run fails, nothing else matters."""
    found = list(actions)
    measured = {action.code for action in found if action.basis == "logged"}
    found = [action for action in found if action.basis == "logged" or action.code not in measured]
    stopping = [action for action in found if action.code in _STOPS_EVERYTHING]
    return tuple(stopping or sorted(found, key=_rank))


def _rank(action: Action) -> int:
    rank = _RANKS.get(action.code, _OTHERS)
    if action.phase == "prompt" and (action.low or 1) * (action.high or 1) < 1:  # uploads that are likelier to lose
        return max(rank, _OTHERS)
    return _OTHERS if rank == 0 and action.basis == "suspected" else rank
