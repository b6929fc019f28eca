"""The time of a pass, as uploads, CPU work and GPU work that do not overlap."""

from collections.abc import Mapping, Sequence
from typing import get_args

import numpy as np

from moetrace.analyses.prediction.costs.priors import FASTEST_LINK, Prior
from moetrace.analyses.prediction.costs.work import Job, Part

_USUAL_THREADS = 12
Values = Mapping[str, np.ndarray]


class Jobs:
    """Jobs as arrays with one entry per kind of pass, under one offload rule."""

    def __init__(self, jobs: Sequence[Job], prior: Prior, offload_rule: float) -> None:
        self.prior = prior
        rows = [(index, job, passes) for index, job in enumerate(jobs) for passes in job.passes]
        self.starts = np.searchsorted([index for index, _, _ in rows], range(len(jobs)))
        self.width, self.number = np.array([passes for _, _, passes in rows], dtype=float).T
        self.depth = np.array([job.depth for _, job, _ in rows])
        self.is_first = np.array([job.is_first for job in jobs])
        self.parts = {part: np.array([job.part == part for _, job, _ in rows]) for part in get_args(Part)}
        setups = [job.setup for _, job, _ in rows]
        self.pinned = np.array([setup.pinned for setup in setups])
        self.offloaded = self.width >= np.array([max(setup.min_batch, 1) for setup in setups]) * offload_rule
        self.threads = np.array([setup.threads or setup.batch_threads or _USUAL_THREADS for setup in setups])
        self.is_prompt = np.array([job.phase == "prompt" for _, job, _ in rows])
        self.experts = np.where(self.is_prompt, *np.array([(s.host.prompt_experts, s.host.experts) for s in setups]).T)
        self.layers, self.n_cpu_moe, self.n_gpu_layers, self.hidden = np.array(
            [(s.host.layers, s.host.n_cpu_moe, s.host.n_gpu_layers, s.host.hidden) for s in setups], dtype=float
        ).T

    def log_values(self, scores: np.ndarray) -> np.ndarray:
        """The logarithm of each job's value, for each vector of standard scores."""
        values = self.prior.values(scores)
        used = self._used(values)
        upload, cpu, kernels, waits = self._seconds(values, used)
        by_part = {"all": upload + cpu + kernels + waits, "upload": upload, "cpu": cpu, "kernels": kernels}
        by_part["used_experts"] = used
        each = sum(by_part[part] * mask for part, mask in self.parts.items() if mask.any()) * self.number
        total = np.add.reduceat(each, self.starts, axis=-1) + values["first_use"] * self.is_first
        return np.log(np.maximum(total, 1e-9))  # type: ignore[no-any-return]

    def host_shares(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        """Of the experts, and of the rest of the layers."""
        layers = np.maximum(self.layers, np.clip(1 - (self.n_gpu_layers - 1) / values["layers"], 0, 1))
        counted = np.minimum(self.n_cpu_moe, values["layers"] - self.is_prompt) / values["layers"]
        hidden = self.hidden * values["hidden_share"] / (1 + values["hidden_share"])
        by_layers = layers * (self.layers == 0)
        return np.maximum(np.maximum(self.experts, by_layers), np.maximum(counted, hidden)), layers

    def _used(self, values: Values) -> np.ndarray:
        """The share of a block's experts that a pass touches, when their popularity is gamma-distributed."""
        sparsity, evenness = np.minimum(values["sparsity"], 1), values["evenness"]
        return 1 - (1 - sparsity) * (1 + (self.width - 1) * sparsity / evenness) ** -evenness  # type: ignore[no-any-return]

    def _seconds(self, v: Values, used: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        expert_bytes, other_bytes = self.prior.expert_bytes * v["size"], self.prior.other_bytes * v["size"]
        experts, layers = self.host_shares(v)
        on_cpu = ~self.offloaded
        per_byte = 2 * self.width / self.prior.bytes_per_weight

        sent = used + (1 - used) * v["unused_uploaded"] / (1 + v["unused_uploaded"])
        link = 1 / FASTEST_LINK + v["link"] + v["staging"] * ~self.pinned
        upload = self.offloaded * (experts * expert_bytes * sent + layers * other_bytes) * link

        read, cpu_read = expert_bytes * used + other_bytes, (experts * expert_bytes * used + layers * other_bytes)
        active = expert_bytes * v["sparsity"]
        operations, cpu_operations = (
            (active + other_bytes) * per_byte,
            (experts * active + layers * other_bytes) * per_byte,
        )
        attention = v["layers"] * self.depth * (v["cache_read"] + self.width * v["attention"])
        cpu = on_cpu * (
            v["cpu"] * cpu_read * v["cpu_byte"] * self._slowdown(v["saturating_threads"], v)
            + v["cpu"] * cpu_operations * v["cpu_operation"] * self._slowdown(v["saturating_batch_threads"], v)
        )
        cpu = cpu + layers * v["layers"] * self.depth * (v["cpu_cache_read"] + self.width * v["cpu_attention"])
        kernels = v["gpu"] * (
            (read - on_cpu * cpu_read) * v["gpu_byte"]
            + (operations - on_cpu * cpu_operations) * v["gpu_operation"]
            + (1 - on_cpu * layers) * (attention + v["layers"] * v["layer"])
        )
        waits = v["pass"] + v["layers"] * (
            (experts - layers).clip(0) * v["handover"] + (self.width > 1) * v["batch_layer"]
        )
        return upload, cpu, kernels, waits

    def _slowdown(self, saturating: np.ndarray, values: Values) -> np.ndarray:
        """Time falls as threads are added until they saturate memory or cores, and then slowly rises."""
        return np.sqrt(np.hypot(1, (saturating / self.threads) ** 2)) + values["contention"] * self.threads**2  # type: ignore[no-any-return]
