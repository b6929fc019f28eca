"""Random choices of experts."""

from functools import cache

import numpy as np
import numpy.typing as npt

ROUTINGS = ("uniform", "skewed")
_DISTINCT_OF_64_PAIRS = 39.4  # as the fork's authors report for a trained model


def random_ids(
    routing: str, width: int, top_k: int, n_experts: int, random: np.random.Generator
) -> npt.NDArray[np.int32]:
    """[width, top_k], distinct within a token. Skewed popularity follows a power law over a random ranking."""
    ranks = _draw(_exponent(top_k, n_experts) if routing == "skewed" else 0, width, top_k, n_experts, random)
    return np.asarray(random.permutation(n_experts)[random.permuted(ranks, axis=1)], np.int32)


def _draw(
    exponent: float, tokens: int, top_k: int, n_experts: int, random: np.random.Generator
) -> npt.NDArray[np.intp]:
    scores = exponent * np.log(np.arange(1, n_experts + 1)) - random.gumbel(size=(tokens, n_experts))
    return np.argpartition(scores, top_k - 1, axis=1)[:, :top_k]


@cache
def _exponent(top_k: int, n_experts: int) -> float:
    """By bisection. It is 0 where there are so few experts that uniform routing repeats them more."""
    low, high, tokens, trials = 0.0, 4.0, max(1, 64 // top_k), 200
    for _ in range(10):
        middle = (low + high) / 2
        batches = _draw(middle, trials * tokens, top_k, n_experts, np.random.default_rng(0)).reshape(trials, -1)
        share = np.mean([len(set(batch)) / len(batch) for batch in batches.tolist()])
        low, high = (middle, high) if share > _DISTINCT_OF_64_PAIRS / 64 else (low, middle)
    return low
