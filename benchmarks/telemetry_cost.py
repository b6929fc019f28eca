"""What telemetry adds to each expert matmul, in eager steps and in replayed ones. Needs a GPU.

The stack is tiny, so eager steps are bound by the host and hide none of the cost. The arms take turns.
"""

import statistics
import tempfile
import time

from moetrace.instrumented import gpu
from moetrace.instrumented.dispatch import Dispatcher
from moetrace.instrumented.stack.model import MoeStack
from moetrace.instrumented.stack.presets import PRESETS
from moetrace.instrumented.stack.shape import StackShape
from moetrace.instrumented.telemetry import Telemetry

SHAPE = StackShape(**PRESETS["tiny"] | {"layers": 16})
NODES = 3 * SHAPE.layers
WIDTH, STEPS, ROUNDS = 4, 20, 15
MODES = {"eager": {"GGML_CUDA_DISABLE_GRAPHS": "1"}, "replay": {}}


def microseconds_per_node(stack: MoeStack, hidden: gpu.DeviceArray) -> float:
    start = time.perf_counter()
    for _ in range(STEPS):
        stack.step(hidden)
    return (time.perf_counter() - start) / STEPS / NODES * 1e6


def main() -> None:
    hidden = gpu.cupy().ones((WIDTH, SHAPE.n_embd), "float32")
    print(f"{gpu.current_gpu().name}; microseconds per node, median of {ROUNDS} rounds of {STEPS} steps")
    for mode, environment in MODES.items():
        with tempfile.TemporaryFile("w") as file:
            arms = {"off": False, "off again": False, "text": Telemetry(file), "json": Telemetry(file, json_lines=True)}
            stacks = {
                arm: MoeStack(SHAPE, dispatcher=Dispatcher(environment=environment, telemetry=telemetry))
                for arm, telemetry in arms.items()
            }
            rounds = [{arm: microseconds_per_node(stacks[arm], hidden) for arm in arms} for _ in range(1 + ROUNDS)][1:]
        for arm in arms:
            total = statistics.median(times[arm] for times in rounds)
            added = statistics.median(times[arm] - times["off"] for times in rounds)
            print(f"{mode:7}{arm:10}{total:7.2f} ({added:+.2f})")


if __name__ == "__main__":
    main()
