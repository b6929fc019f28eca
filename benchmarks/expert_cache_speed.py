"""Tokens per second of the expert cache's paths, one token at a time. Needs a GPU and 3 GiB of pinned memory."""

import io
import re
import statistics
from contextlib import redirect_stderr

from moetrace.instrumented import gpu
from moetrace.instrumented.dispatch import Dispatcher
from moetrace.instrumented.stack.model import MoeStack
from moetrace.instrumented.stack.presets import PRESETS
from moetrace.instrumented.stack.shape import StackShape
from moetrace.instrumented.stack.workload import Session, Workload
from moetrace.rules.expert_cache import DEBUG_VARIABLE, ROUTER_VARIABLE, SLOTS_VARIABLE

SHAPE = StackShape(**PRESETS["qwen3-30b-a3b"] | {"layers": 8})
WORKLOAD = Workload(steps=100, rounds=6)  # the first request fills the cache and is not counted
SKEW = 0.7
ARMS = {
    "legacy": {},
    "grouped, no graph": {"GGML_CUDA_DISABLE_GRAPHS": "1"},
    "grouped": {},
    "grouped, early router": {ROUTER_VARIABLE: "1"},
}


def measure(arm: str, environment: dict[str, str]) -> str:
    """Returns the digest of the last output."""
    with redirect_stderr(io.StringIO()) as log:
        dispatcher = Dispatcher(environment=environment | {DEBUG_VARIABLE: "1"})
        stack = MoeStack(SHAPE, dispatcher=dispatcher, skew=SKEW, flagged_only=arm == "legacy")
        requests = list(Session(stack, WORKLOAD).requests())[1:]
    rates = [request.tokens_per_s or 0.0 for request in requests]
    lookups = re.findall(r"(?:cache_| )hits=([1-9]\d*) +(?:cache_)?misses=(\d+)", log.getvalue())[1:]
    hits, misses = (sum(int(pair[side]) for pair in lookups) for side in (0, 1))
    guesses = re.search(r"predicted_experts=(\d+) useful_experts=(\d+)", log.getvalue())
    print(
        f"{environment.get(SLOTS_VARIABLE, '-'):>5}  {arm:22}{statistics.median(rates):7.0f} tok/s"
        f" ({min(rates):.0f} to {max(rates):.0f})",
        f" hit rate {hits / (hits + misses):.1%}" if lookups else "",
        f" prefetches used {int(guesses[2]) / int(guesses[1]):.1%}" if guesses else "",
        flush=True,
    )
    return requests[-1].digest


def main() -> None:
    print(f"{gpu.current_gpu().name}; slots, path, median and range of {WORKLOAD.rounds - 1} requests")
    digests = {measure("all on the GPU", {})}
    for slots in (32, 96):
        digests |= {measure(arm, switches | {SLOTS_VARIABLE: str(slots)}) for arm, switches in ARMS.items()}
    if len(digests) > 1:
        raise SystemExit("the paths gave different outputs")


if __name__ == "__main__":
    main()
