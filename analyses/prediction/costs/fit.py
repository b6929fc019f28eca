"""Many machines that all explain the measured times. Where they disagree about a job, its range is wide.

Each is the best fit to the measurements with noise added, from a random draw of the prior (randomized maximum
likelihood). What the physics misses is a smooth residual, so a job close to a measured one inherits its error.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from moetrace.analyses.prediction.costs.physics import Jobs
from moetrace.analyses.prediction.costs.priors import USUAL, Prior
from moetrace.analyses.prediction.costs.work import Job, Observation

MACHINES = 160
_RESIDUAL = 0.06
_NUDGE = 1e-4
_STEPS_TO_BEST, _STEPS_FROM_BEST = 30, 8
_WEIGHT_OF_STATED_NOISE = 16


@dataclass(frozen=True)
class Forecast:
    """`log_seconds` has a row per machine and a column per job. `scatter` is what a run of a job adds to that."""

    log_seconds: np.ndarray
    scatter: np.ndarray


class Fit:
    def __init__(self, observations: Sequence[Observation], prior: Prior) -> None:
        rules = [_RuleFit(observations, prior, rule) for rule in prior.offload_rules]
        misfits = np.array([rule.misfit for rule in rules])
        odds = np.array(list(prior.offload_rules.values())) * np.exp((misfits.min() - misfits) / 2)
        counts = np.diff(np.round(np.cumsum(odds) / odds.sum() * MACHINES), prepend=0).astype(int)
        self._rules = [rules[index].drawn(int(counts[index])) for index in np.argsort(-odds) if counts[index]]
        self.likeliest = slice(len(self._rules[0].scores))  # the machines that follow the likeliest offload rule

    def forecast(self, jobs: Sequence[Job]) -> Forecast:
        parts = [rule.forecast(jobs) for rule in self._rules]
        return Forecast(np.vstack([part.log_seconds for part in parts]), np.vstack([part.scatter for part in parts]))


def normal_draws(*shape: int) -> np.ndarray:
    """The same for every call, in pairs of opposite sign."""
    half = np.random.default_rng(shape).standard_normal(((shape[0] + 1) // 2, *shape[1:]))
    return np.concatenate([half, -half])[: shape[0]]


class _RuleFit:
    """The fit under one offload rule. `misfit` is minus twice the logarithm of the evidence for it."""

    def __init__(self, observations: Sequence[Observation], prior: Prior, rule: float) -> None:
        self.prior, self.rule = prior, rule
        self.jobs = Jobs([seen.job for seen in observations], prior, rule)
        self.features = _features(self.jobs)
        self.measured = np.log([seen.value for seen in observations])
        self.noises = np.array([seen.noise for seen in observations])
        self.root = np.linalg.cholesky(_covariance(self.features, self.features) + np.diag(self.noises**2))
        self.whiten = np.linalg.inv(self.root).T
        self.scale = 1.0
        origin = np.zeros((1, len(USUAL)))
        self.scores = self._descend(origin, origin, self.measured[None], _STEPS_TO_BEST)
        errors, _, curvature = self._linearized(self.scores, self.measured[None])
        squares, volume = (
            (errors**2).sum(),
            np.linalg.slogdet(curvature)[1].sum() + 2 * np.log(self.root.diagonal()).sum(),
        )
        self.misfit = float(squares + (self.scores**2).sum() + volume)
        self.scale = float((squares + _WEIGHT_OF_STATED_NOISE) / (len(observations) + _WEIGHT_OF_STATED_NOISE)) ** 0.5

    def drawn(self, count: int) -> "_RuleFit":
        draws = normal_draws(count, len(USUAL) + len(self.measured))
        centres, noise = draws[:, : len(USUAL)], draws[:, len(USUAL) :] @ self.root.T * self.scale
        start = self.scores.repeat(count, axis=0)
        self.scores = self._descend(start, centres, self.measured + noise, _STEPS_FROM_BEST)
        return self

    def forecast(self, asked: Sequence[Job]) -> Forecast:
        jobs = Jobs(asked, self.prior, self.rule)
        covariance = _covariance(_features(jobs), self.features)
        shared, nearness = covariance @ self.whiten, covariance**4 + 1e-30
        noise = nearness @ self.noises / nearness.sum(axis=1)
        residuals = (self.measured - self.jobs.log_values(self.scores)) @ self.whiten
        log_seconds = jobs.log_values(self.scores) + residuals @ shared.T
        scatter = self.scale * np.sqrt((_RESIDUAL**2 - (shared**2).sum(axis=1)).clip(0) + noise**2)
        return Forecast(log_seconds, np.broadcast_to(scatter, log_seconds.shape))

    def _errors(self, scores: np.ndarray, measured: np.ndarray) -> np.ndarray:
        return (self.jobs.log_values(scores) - measured) @ self.whiten / self.scale  # type: ignore[no-any-return]

    def _linearized(self, scores: np.ndarray, measured: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        unit, errors = np.eye(len(USUAL)), self._errors(scores, measured)
        slopes = (self._errors(scores[:, None] + _NUDGE * unit, measured[:, None]) - errors[:, None]) / _NUDGE
        return errors, slopes, slopes @ slopes.swapaxes(1, 2) + unit

    def _descend(self, scores: np.ndarray, centres: np.ndarray, measured: np.ndarray, steps: int) -> np.ndarray:
        """Gauss-Newton for all machines at once. Each takes the best of several lengths of its step."""
        lengths = np.array([0, 0.03, 0.15, 0.5, 1])[:, None]
        for _ in range(steps):
            errors, slopes, curvature = self._linearized(scores, measured)
            gradient = slopes @ errors[..., None] + (scores - centres)[..., None]
            step = np.linalg.solve(curvature, gradient).swapaxes(1, 2)
            tried = scores[:, None] - lengths * step
            costs = (self._errors(tried, measured[:, None]) ** 2).sum(-1) + ((tried - centres[:, None]) ** 2).sum(-1)
            scores = tried[np.arange(len(scores)), costs.argmin(axis=1)]
            if np.median(costs[:, 0] - costs.min(axis=1)) < 1e-2:
                break
        return scores


def _features(arrays: Jobs) -> np.ndarray:
    """Where each job lies, in units of the distance over which the residual changes. Kinds of work lie far apart."""
    main = np.append(arrays.starts[1:], len(arrays.width)) - 1
    experts, layers = arrays.host_shares(arrays.prior.values(np.zeros(len(USUAL))))
    smooth = (
        experts * 2,
        layers * 2,
        np.log2(arrays.width) / 2.5,
        np.log2(arrays.depth + 2048),
        np.log2(arrays.threads),
    )
    apart = (arrays.offloaded, arrays.offloaded & arrays.pinned, arrays.is_prompt, *arrays.parts.values())
    return np.column_stack([*(axis[main] for axis in smooth), *(axis[main] * 10 for axis in apart)])


def _covariance(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    distance = np.sqrt(3 * ((some[:, None] - others[None]) ** 2).sum(axis=-1))
    return _RESIDUAL**2 * (1 + distance) * np.exp(-distance)  # type: ignore[no-any-return]
