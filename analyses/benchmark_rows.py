"""What the cost analyses and the comparison both need to know about a benchmark row."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

_SLOW_START = 1.1
_PLENTY = 8  # samples, of which two can be spared


def steady_samples(samples: Sequence[float]) -> list[float]:
    """The first sample runs eagerly and the second captures a graph. Of few samples, only slow ones are dropped."""
    if len(samples) < 3:
        return list(samples[1:] if len(samples) == 2 and samples[0] > 1.5 * samples[1] else samples)
    captured = len(samples) >= _PLENTY or (len(samples) > 3 and samples[1] > _SLOW_START * median(samples[2:]))
    return list(samples[2 if captured else 1 :])


def parameters_of(row: Mapping[str, Any]) -> dict[str, str]:
    return {parameter["name"]: parameter["value"] for parameter in row["parameters"] or ()}


def varying_names(setups: Sequence[Mapping[str, str]]) -> set[str]:
    names = {name for setup in setups for name in setup}
    return {name for name in names if len({setup.get(name) for setup in setups}) > 1}
