"""What is believed of a machine and a model before any time is measured."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

FASTEST_LINK = 60e9


class Belief(NamedTuple):
    """`spread` is the standard deviation of the logarithm. The tails are heavier than a normal's."""

    median: float
    spread: float


USUAL = {
    # The model
    "size": Belief(1, 1.2),
    "layers": Belief(36, 0.55),
    "sparsity": Belief(1 / 16, 0.6),
    "evenness": Belief(2, 0.9),
    "hidden_share": Belief(4, 1.5),
    # Seconds per byte, on top of the fastest link's
    "link": Belief(1 / 25e9, 0.9),
    "staging": Belief(1 / 12e9, 1.1),
    "unused_uploaded": Belief(0.3, 3),
    # The CPU: a common factor, then seconds per byte, per operation and per layer
    "cpu": Belief(1, 0.4),
    "cpu_byte": Belief(1 / 55e9, 0.45),
    "cpu_operation": Belief(1 / 700e9, 0.7),
    "handover": Belief(80e-6, 1.0),
    # Per layer and token of context, where `-ngl` leaves the KV cache on the host. Some builds offload this too.
    "cpu_cache_read": Belief(50e-9, 1.1),
    "cpu_attention": Belief(8e-9, 2.0),
    "saturating_threads": Belief(6, 0.6),
    "saturating_batch_threads": Belief(16, 0.7),
    "contention": Belief(6e-4, 1.2),
    # The GPU, likewise; then per layer and token of context
    "gpu": Belief(1, 0.5),
    "gpu_byte": Belief(1 / 500e9, 0.4),
    "gpu_operation": Belief(1 / 28e12, 0.6),
    "layer": Belief(60e-6, 0.7),
    "batch_layer": Belief(150e-6, 1.3),
    "cache_read": Belief(6e-9, 0.9),
    "attention": Belief(0.8e-9, 0.9),
    # Seconds: of sampling and launching, in each pass; and that a process's first prompt takes longer
    "pass": Belief(400e-6, 0.7),
    "first_use": Belief(0.06, 0.9),
}


@dataclass(frozen=True)
class Prior:
    """The sizes of the model, the `beliefs` that differ from the usual ones, and the odds of each offload rule.

    A rule is the number that the producer multiplies its offload setting by, to give the narrowest offloaded pass.
    """

    expert_bytes: float
    other_bytes: float
    bytes_per_weight: float
    beliefs: Mapping[str, Belief] = field(default_factory=dict)
    offload_rules: Mapping[float, float] = field(default_factory=lambda: {1: 1})

    def values(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        """The quantities at these standard scores, which are on the last axis. That axis is left with length 1."""
        medians, spreads = np.array(list((USUAL | dict(self.beliefs)).values())).T
        found = medians * np.exp(spreads * 3 * np.sinh(np.clip(scores, -6, 6) / 3))
        values = {name: found[..., index, None] for index, name in enumerate(USUAL)}
        if "layers" not in self.beliefs:  # a smaller model has fewer
            values["layers"] = values["layers"] * np.cbrt(values["size"])
        return values
