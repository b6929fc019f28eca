"""Speeds and speed-ups with their ranges, for configurations near one that was measured."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import numpy as np
import polars as pl

from moetrace.analyses.prediction import support
from moetrace.analyses.prediction.baselines import Baseline, Test
from moetrace.analyses.prediction.beliefs import prior_of
from moetrace.analyses.prediction.configs import Config
from moetrace.analyses.prediction.costs.fit import Fit, normal_draws
from moetrace.analyses.prediction.costs.work import Job, Observation, Work, job_of
from moetrace.analyses.verdicts import Basis

_RANGE = (0.05, 0.95)
_ERROR_OF_A_GAIN = 0.1  # of its logarithm: the model is simpler than the machine
_UNINFORMATIVE = 30


@dataclass(frozen=True)
class Speedup:
    low: float
    likely: float
    high: float
    basis: Basis
    rests_on: str


@dataclass(frozen=True)
class Speed:
    """Tokens per second. Where there is no figure, `rests_on` says which run would give one.

    `to_narrow` are the inputs that would narrow the range.
    """

    test: str
    phase: str
    tps: float | None
    low: float | None
    high: float | None
    measured_tps: float | None
    rests_on: str
    to_narrow: tuple[str, ...] = ()


class Pool:
    """A baseline, the others that ran on the same machine and model, and the links measured to its GPUs."""

    def __init__(self, base: Baseline, baselines: Sequence[Baseline], links: pl.DataFrame) -> None:
        self.base = base
        self.links = links.filter(pl.Series([base.may_have_gpu(name) for name in links["device"]], dtype=pl.Boolean))
        pooled = [one for one in baselines if one.pools_with(base)]
        self.members = [one for one in pooled if not one.config.host.hidden or base.config.host.hidden]

    @cached_property
    def tests(self) -> list[Test]:
        """A log's own, or all that a sweep has."""
        sweeps = [one for one in self.members if one.kind == "sweep"] if self.base.kind == "sweep" else [self.base]
        tests = {result.test.name: result.test for one in (*sweeps, self.base) for result in one.results}
        return list(tests.values())

    @cached_property
    def fit(self) -> Fit:
        seen = [observation for one in self.members for observation in one.observations()]
        nothing = Observation(job_of(self.base.config.setup, Work("generation", (1,))), 1, _UNINFORMATIVE)
        return Fit(seen or [nothing], prior_of(self.base, self.links))

    def seconds(self, cases: Sequence[tuple[Config, Test]]) -> tuple[np.ndarray, np.ndarray]:
        """With a row per machine and a column per case: the expected time, and that of a single run."""
        jobs = [_jobs(config, test) for config, test in cases]
        distinct = {job: index for index, job in enumerate(dict.fromkeys(job for some in jobs for job in some))}
        forecast = self.fit.forecast(list(distinct))
        places, starts = [distinct[job] for some in jobs for job in some], np.cumsum([0, *map(len, jobs[:-1])])
        scattered = forecast.log_seconds + forecast.scatter * normal_draws(len(forecast.scatter), 1)
        expected, single = (
            np.add.reduceat(np.exp(logs)[:, places], starts, axis=1) for logs in (forecast.log_seconds, scattered)
        )
        return expected, single

    def speeds(self, cases: Sequence[tuple[Config, Test]]) -> list[Speed]:
        if not cases:
            return []
        expected, single = ([test.tokens for _, test in cases] / seconds for seconds in self.seconds(cases))
        low, high = np.quantile(single, _RANGE, axis=0)
        rates = np.column_stack([low, np.median(expected[self.fit.likeliest], axis=0).clip(low, high), high]).tolist()
        return [self._speed(config, test, *rate) for (config, test), rate in zip(cases, rates, strict=True)]

    def speedup(self, config: Config, test: Test) -> Speedup | None:
        """A process's first prompt is slower, and gains less. The range holds with and without that."""
        old = self.base.config
        if support.missing_run(self.base, self.members, config, test.phase):
            return None
        basis: Basis = "suspected" if support.PINNING in self._to_narrow(config, test) else "derived"
        if _jobs(old, test) == _jobs(config, test):
            return Speedup(1, 1, 1, "derived", "these flags change nothing for it")
        warm = Test(test.name, tuple(replace(work, is_first=False) for work in test.works))
        seconds = self.seconds([(one, some) for one in (old, config) for some in (test, warm)])[0]
        gains = (seconds[:, :2] / seconds[:, 2:]) ** (1 + _ERROR_OF_A_GAIN * normal_draws(len(seconds), 2)[:, :1])
        if config.pinned and config.setup == replace(old.setup, pinned=True):
            gains = gains.clip(1, 1 / max(1 - (self.base.upload_share or 1), 1e-3))
        lows, highs = np.quantile(gains, _RANGE, axis=0).tolist()
        likely = float(np.median(gains[self.fit.likeliest, 1]).clip(min(lows), max(highs)))
        return Speedup(min(lows), likely, max(highs), basis, self._rests_on(config, test))

    def measured(self, config: Config, test: Test) -> float | None:
        """The speed of the runs that had this configuration, as far as this test feels it."""
        rates = self._measured.get(_jobs(config, test))
        return fmean(rates) if rates else None

    @cached_property
    def _measured(self) -> dict[tuple[Job, ...], list[float]]:
        found: dict[tuple[Job, ...], list[float]] = {}
        for one in self.members:
            for result in one.results:
                found.setdefault(_jobs(one.config, result.test), []).append(result.tps)
        own = self.base.results if self.base.kind == "log" else ()
        return found | {_jobs(self.base.config, result.test): [result.tps] for result in own}

    def _speed(self, config: Config, test: Test, low: float, tps: float, high: float) -> Speed:
        if missing := support.missing_run(self.base, self.members, config, test.phase):
            return Speed(test.name, test.phase, None, None, None, None, missing)
        measured = self.measured(config, test)
        if measured:
            low, tps, high = min(low, measured * low / tps), measured, max(high, measured * high / tps)
        to_narrow = self._to_narrow(config, test)
        return Speed(test.name, test.phase, tps, low, high, measured, self._rests_on(config, test), to_narrow)

    def _to_narrow(self, config: Config, test: Test) -> tuple[str, ...]:
        return tuple(support.narrowing_inputs(self.base, self.members, config, test.phase, bool(self.links.height)))

    def _rests_on(self, config: Config, test: Test) -> str:
        sources = support.sources(self.members, test.phase, bool(self.links.height))
        return sources + ", and typical PCIe, RAM and GPU speeds" * bool(self._to_narrow(config, test))


def _jobs(config: Config, test: Test) -> tuple[Job, ...]:
    return tuple(job_of(config.setup, work) for work in test.works)
