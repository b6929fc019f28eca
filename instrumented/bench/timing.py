"""The baseline's method: the host's time for an evaluation of many nodes, per node."""

import time
from collections.abc import Callable, Sequence
from random import Random
from typing import TypeAlias

from moetrace.instrumented import gpu

NODES = 32
WARM_UPS = 3

Evaluation: TypeAlias = Callable[[], None]


def as_graph(evaluation: Evaluation) -> Evaluation:
    stream = gpu.cupy().cuda.get_current_stream()
    stream.begin_capture()
    try:
        evaluation()
    finally:
        graph = stream.end_capture()
    replay: Evaluation = graph.launch
    return replay


def samples_ns(evaluations: Sequence[Evaluation], repeats: int) -> list[list[float]]:
    """For each evaluation. They take turns in random order, so that drift and predecessors affect them all alike."""
    stream = gpu.cupy().cuda.get_current_stream()
    stream.synchronize()
    samples: list[list[float]] = [[] for _ in evaluations]
    turns, random = list(zip(evaluations, samples, strict=True)), Random(0)
    for _ in range(WARM_UPS + repeats):
        random.shuffle(turns)
        for evaluation, own in turns:
            start = time.perf_counter_ns()
            evaluation()
            stream.synchronize()
            own.append(round((time.perf_counter_ns() - start) / NODES, 1))
    return [own[WARM_UPS:] for own in samples]
