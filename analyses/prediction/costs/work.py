"""What was run or is asked about: a setup, and the passes that some tokens take under it."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from moetrace.analyses.verdicts import Phase
from moetrace.rules.flags import ALL_LAYERS
from moetrace.rules.offload import DEFAULT_MIN_BATCH

Part = Literal["all", "upload", "cpu", "kernels", "used_experts"]
PHASES: tuple[Phase, ...] = ("prompt", "generation")


@dataclass(frozen=True)
class HostShare:
    """The shares of the expert bytes and of the other layers that are in host memory.

    Prompts skip the last block's experts. Where the number of layers is unknown, the flags' counts stand in, and
    `hidden` is for an input that does not show the placement at all.
    """

    experts: float = 0.0
    prompt_experts: float = 0.0
    layers: float = 0.0
    n_cpu_moe: int = 0
    n_gpu_layers: int = ALL_LAYERS
    hidden: bool = False

    def __bool__(self) -> bool:
        return self != HostShare()


@dataclass(frozen=True)
class Setup:
    """`min_batch` is the producer's offload setting, infinite where nothing is offloaded. 0 threads is unknown."""

    host: HostShare
    ubatch: int
    batch: int
    min_batch: float = DEFAULT_MIN_BATCH
    pinned: bool = False
    threads: int = 0
    batch_threads: int = 0


@dataclass(frozen=True)
class Work:
    """Prompts of these lengths, or these numbers of generated tokens, after `depth` tokens of context."""

    phase: Phase
    lengths: tuple[int, ...]
    depth: float = 0
    sequences: int = 1
    is_first: bool = False

    @property
    def tokens(self) -> int:
        return sum(self.lengths) * self.sequences


class Passes(NamedTuple):
    width: float
    number: int


@dataclass(frozen=True)
class Job:
    """Jobs that are equal take the same time."""

    setup: Setup
    phase: Phase
    passes: tuple[Passes, ...]
    depth: float
    is_first: bool = False
    part: Part = "all"


@dataclass(frozen=True)
class Observation:
    """`noise` is the standard deviation of the logarithm of `value`, which is seconds or a share of the experts."""

    job: Job
    value: float
    noise: float


def job_of(setup: Setup, work: Work) -> Job:
    lengths = np.array(work.lengths)
    depth = work.depth + float((lengths**2).sum() / lengths.sum()) / 2
    if work.phase == "generation":
        passes: tuple[Passes, ...] = (Passes(work.sequences, int(lengths.sum())),)
    else:
        passes = _ubatches(lengths * work.sequences, setup)
    return job(setup, work.phase, passes, depth, work.is_first)


def job(setup: Setup, phase: Phase, passes: tuple[Passes, ...], depth: float, is_first: bool = False) -> Job:
    """Without the settings that these passes do not feel."""
    widest = max(width for width, _ in passes)
    felt = replace(setup, ubatch=0, batch=0, **{"batch_threads" if widest == 1 else "threads": 0})  # type: ignore[arg-type]
    if not setup.host:
        felt = Setup(setup.host, 0, 0, np.inf)
    elif widest < setup.min_batch:
        felt = replace(felt, min_batch=np.inf, pinned=False)
    return Job(felt, phase, passes, depth, is_first)


def _ubatches(lengths: np.ndarray, setup: Setup) -> tuple[Passes, ...]:
    """A prompt is cut into batches, and each into ubatches. Leftovers within a factor of two are averaged."""
    batches, last_batch = np.divmod(lengths, setup.batch)
    full = int(batches.sum() * (setup.batch // setup.ubatch) + (last_batch // setup.ubatch).sum())
    widths = np.append(last_batch % setup.ubatch, setup.batch % setup.ubatch)
    numbers = np.append(np.ones_like(lengths), batches.sum()) * (widths > 0)
    kinds = np.frexp(widths)[1] * 2 + (widths >= setup.min_batch)
    sums = zip(np.bincount(kinds, widths * numbers).tolist(), np.bincount(kinds, numbers).tolist(), strict=True)
    leftovers = (Passes(tokens / number, int(number)) for tokens, number in sums if number)
    return (*leftovers, *([Passes(setup.ubatch, full)] if full else []))
