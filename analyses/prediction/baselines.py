"""A configuration that was measured, and which of several such a question starts from."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from moetrace.analyses.prediction.configs import Config
from moetrace.analyses.prediction.costs.work import Observation, Work, job_of
from moetrace.analyses.prediction.shape import same_model
from moetrace.analyses.run.gpus import Gpu
from moetrace.analyses.verdicts import Phase
from moetrace.rules.flags import Options
from moetrace.rules.flags.options import DEFAULT_BATCH, DEFAULT_UBATCH

# They change the speed in ways that the cost model does not know, so runs that differ in them are not pooled.
UNMODELLED = (
    *("flash_attn", "kv_offload", "mla", "attention_max_batch", "split_mode", "tensor_split", "main_gpu", "devices"),
    *("run_time_repack", "repack", "no_host", "numa", "fused_moe", "merge_up_gate", "only_active_experts"),
    *("moe_cache_mib", "expert_cache_slots", "draft_model", "spec_type", "draft_max"),
    *("draft_gpu_layers", "draft_overrides"),
)
# What no run has unless it shows it.
PLAIN = Options(run_time_repack=False, moe_cache_mib=0, expert_cache_slots=0, draft_model="", spec_type="none")


@dataclass(frozen=True)
class Test:
    name: str
    works: tuple[Work, ...]

    @property
    def phase(self) -> Phase:
        return self.works[0].phase

    @property
    def tokens(self) -> int:
        return sum(work.tokens for work in self.works)

    @property
    def requests(self) -> int:
        return sum(len(work.lengths) for work in self.works)


@dataclass(frozen=True)
class Result:
    """The seconds of each of a test's works."""

    test: Test
    seconds: tuple[float, ...]
    noise: float | None = None  # of a log's timing it follows from the duration

    @property
    def tps(self) -> float:
        return self.test.tokens / sum(self.seconds)


@dataclass(frozen=True, eq=False)
class Baseline:
    """`traits` are what no flag sets, and `parts` what a trace or the like adds. No GPU is `gpus` of ()."""

    file: str
    kind: Literal["log", "sweep", "header"]
    config: Config
    results: tuple[Result, ...] = ()
    traits: Mapping[str, object] = field(default_factory=dict)
    parts: tuple[Observation, ...] = ()
    gpus: tuple[Gpu, ...] | None = None
    gpu_name: str | None = None
    upload_share: float | None = None
    draft_mib: float = 0

    @property
    def is_traced(self) -> bool:
        return any(part.job.part in ("upload", "cpu", "kernels") for part in self.parts)

    def observations(self) -> Iterator[Observation]:
        for result in self.results:
            for work, seconds in zip(result.test.works, result.seconds, strict=True):
                yield Observation(job_of(self.config.setup, work), seconds, result.noise or _log_noise(seconds))
        yield from self.parts

    def pools_with(self, other: "Baseline") -> bool:
        mine, theirs = (
            {name: value for name, value in one.config.options.given().items() if name in UNMODELLED} | dict(one.traits)
            for one in (self, other)
        )
        agree = all(mine[name] == theirs[name] for name in mine.keys() & theirs.keys())
        return agree and same_model(self.config.shape, other.config.shape)

    def may_have_gpu(self, name: str) -> bool:
        """A table lists all its GPUs in one name, and the probe's lines lose a name's punctuation."""
        own = [gpu.description for gpu in self.gpus or ()] or [self.gpu_name]
        return any(not one or _letters_and_digits(name) in _letters_and_digits(one) for one in own)


def _letters_and_digits(name: str) -> str:
    return re.sub(r"[\W_]", "", name)


def _log_noise(seconds: float) -> float:
    """Runs of under a second differed by 10% on the H100, and long ones of public logs by 2% to 5%."""
    return 0.035 + 0.075 / math.sqrt(1 + seconds)


def starting_point(baselines: Sequence[Baseline], changes: Options) -> Baseline:
    """One with defaults for what is not asked, and most of what is. Of equals, the last log or the fastest row."""
    asked = changes.given()

    def rank(baseline: Baseline) -> tuple[float, ...]:
        config, given = baseline.config, baseline.config.options.given()
        setup = config.setup
        defaults = {
            "n_ubatch": setup.ubatch == DEFAULT_UBATCH,
            "n_batch": setup.batch == DEFAULT_BATCH,
            "op_offload": config.options.op_offload is not False,
            "load_mode": config.options.mapped(config.producer, config.build),
        }
        return (
            -sum(name in UNMODELLED and given.get(name, value) != value for name, value in asked.items()),
            bool(baseline.results),
            baseline.kind == "log",
            not config.hidden,
            sum(is_default for name, is_default in defaults.items() if name not in asked),
            sum(given.get(name) == value for name, value in asked.items()),
            sum(result.tps for result in baseline.results) if baseline.kind == "sweep" else 0,
        )

    return max(reversed(baselines), key=rank)
