"""The speed-up between two sets of timings, with its 95% interval."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp, log, sqrt
from statistics import fmean, variance

from scipy.special import stdtrit

CONFIDENCE = 0.95
TRIMMED_SHARE = 0.2  # of the samples at each end
RUN_TO_RUN = 0.005  # added to each side: the samples of one process do not show how the next one differs
ASSUMED_REPETITIONS = 3  # behind a printed standard deviation; more of them only make the interval cautious


@dataclass(frozen=True)
class Estimate:
    """The logarithm of a typical time. `error` is its standard error, None for a single sample."""

    log_ns: float
    error: float | None = None
    freedom: int = 0
    samples: int | None = None


def of_samples(samples: Sequence[float], trimmed: bool = True) -> Estimate:
    """Yuen's trimmed mean, so that a stray sample moves neither the estimate nor its error."""
    logs = sorted(map(log, samples))
    count, cut = len(logs), int(TRIMMED_SHARE * len(logs)) * trimmed
    kept = logs[cut : count - cut]
    if count == 1:
        return Estimate(kept[0], samples=1)
    winsorized = [kept[0]] * cut + kept + [kept[-1]] * cut
    error = sqrt((count - 1) * variance(winsorized) / (len(kept) * (len(kept) - 1)))
    return Estimate(fmean(kept), error, len(kept) - 1, count)


def of_printed_mean(time_ns: float, relative_deviation: float) -> Estimate:
    return Estimate(log(time_ns), relative_deviation / sqrt(ASSUMED_REPETITIONS), ASSUMED_REPETITIONS - 1)


def speedup(base: Estimate, new: Estimate) -> dict[str, float | str | None]:
    """The smaller arm's degrees of freedom hold the level whatever the two variances are."""
    centre = base.log_ns - new.log_ns
    if base.error is None or new.error is None:
        return {"speedup": exp(centre), "low": None, "high": None, "verdict": "unknown"}
    quantile = float(stdtrit(min(base.freedom, new.freedom), (1 + CONFIDENCE) / 2))
    reach = min(quantile * sqrt(base.error**2 + new.error**2) + RUN_TO_RUN, 100)
    verdict = "faster" if centre > reach else "slower" if centre < -reach else "same"
    return {"speedup": exp(centre), "low": exp(centre - reach), "high": exp(centre + reach), "verdict": verdict}
