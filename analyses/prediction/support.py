"""Whether the measurements say anything of a change, what a range rests on, and which run would narrow it."""

import math
from collections.abc import Iterator, Sequence

from moetrace.analyses.prediction.baselines import UNMODELLED, Baseline
from moetrace.analyses.prediction.configs import Config
from moetrace.analyses.verdicts import Phase
from moetrace.analyses.wording import counted, listed
from moetrace.rules.flags import FLAGS
from moetrace.rules.flags.table import IK

# The inputs that settle what a range otherwise takes from typical hardware.
PINNING = "the file of moetrace bench --link"
_OFFLOAD = "a run with the other offload setting"
_UPLOADS = "a run with another -ub"
_HOST = "a run with another --n-cpu-moe"
_NEARLY_ALL = 0.9
_SLOWEST_LINK = 2e9
_BENCH_TESTS = {"prompt": "-p 2048", "generation": "-n 64"}


def flag_of(option: str) -> str:
    return next(flag.name for flag in FLAGS if flag.option == option)


def missing_run(base: Baseline, pool: Sequence[Baseline], config: Config, phase: Phase) -> str | None:
    """Why there is no figure for a phase, and which run would give one. None where there is a figure."""
    old, measured = base.config, _with_phase(pool, phase)
    if old.shape.n_experts == 0:
        return "The model has no experts, and only MoE models are predicted."
    if not any(one.results for one in pool):
        return "The input has no timings. Add the log of a request, or a llama-bench table."
    if not measured:
        return f"No {phase} timing has a token count. Add the log of a request, or llama-bench {_BENCH_TESTS[phase]}."
    if base.gpus == ():
        return "This run had no GPU. Give the log of one that has."
    if (base.gpu_name or "").startswith("Apple"):
        return "This GPU shares its memory with the CPU, which is not predicted."
    if phase == "prompt" and len(measured) == 1 and _was_paging_in(measured[0]):
        return "The only long prompt was the first, and seems to have waited for the disk. Send a second one."
    if phase == "prompt" and config.host.layers < _NEARLY_ALL < min(one.config.host.layers for one in measured):
        return "Nearly all attention ran on the CPU, which says little of the GPU. Add a run with a higher -ngl."
    if unmodelled := listed(map(flag_of, _unmodelled(old, measured, config, phase))):
        return f"No run differs in {unmodelled}, whose effect cannot be derived. Measure it with moetrace trial."
    if old.options.expert_cache_slots:
        return "This run had an expert cache, which is not predicted. See moetrace slots."
    if config.refits:
        return "--fit places the experts by the memory that is free. Give --n-cpu-moe instead, or use --vram."
    if config.host.hidden and config.options.overrides != old.options.overrides:
        return "What the pattern matches depends on the model's tensors. Add --model FILE.gguf."
    if old.host.hidden and not _follows_without_placement(base, measured, config, phase):
        if base.kind == "sweep":
            return "The table does not show where its experts were. Give llama-bench's -o jsonl, or a log of the run."
        how = " with -lv 4" * (old.producer != IK)
        return f"The input does not show which experts were in host memory. Give the whole log of a run{how}."
    if config.host and not any(one.config.host for one in pool):
        return "No run has experts in host memory, so nothing measures this CPU. Add a run with any --n-cpu-moe."
    return None


def narrowing_inputs(
    base: Baseline, pool: Sequence[Baseline], config: Config, phase: Phase, has_link: bool
) -> Iterator[str]:
    """For what the change depends on, and no run or trace separates."""
    setups, new = [one.config.setup for one in _with_phase(pool, phase)], config.setup
    if phase == "prompt" and new.host:
        if not has_link and not any(setup.pinned == new.pinned and setup.host for setup in setups):
            yield PINNING
        if all(setup.min_batch != new.min_batch for setup in setups) and len(_widths(pool, phase)) == 1:
            yield _OFFLOAD
        if not base.is_traced and {setup.ubatch for setup in setups} == {base.config.setup.ubatch} != {new.ubatch}:
            yield _UPLOADS
    if not base.is_traced and {setup.host for setup in setups} == {base.config.host} != {new.host}:
        yield _HOST


def sources(pool: Sequence[Baseline], phase: Phase, has_link: bool) -> str:
    """`7 rows of ncmoe.md`."""
    results = [one for one in pool for result in one.results if result.test.phase == phase]
    rows, logs = ([one.file for one in results if one.kind == kind] for kind in ("sweep", "log"))
    parts = (
        rows and f"{len(rows)} rows of " * (len(rows) > 1) + listed(dict.fromkeys(rows), 2),
        logs and f"the timings of {logs[0] if len(logs) == 1 else counted(len(logs), 'run')}",
        any(one.is_traced for one in pool) and "the traced passes",
        any(part.job.part == "used_experts" for one in pool for part in one.parts) and "the experts that were used",
        has_link and phase == "prompt" and "the measured link",
    )
    return listed(filter(None, parts))


def _with_phase(pool: Sequence[Baseline], phase: Phase) -> list[Baseline]:
    return [one for one in pool if any(result.test.phase == phase for result in one.results)]


def _was_paging_in(run: Baseline) -> bool:
    """Whether the first prompt after a mapped load is the only one with uploads, and too slow for any link."""
    config, setup = run.config, run.config.setup
    uploading = [
        (seen, sum(number for width, number in seen.job.passes if width >= setup.min_batch))
        for seen in run.observations()
        if seen.job.phase == "prompt" and seen.job.part == "all" and seen.job.setup.min_batch < math.inf
    ]
    if len(uploading) != 1 or not (config.shape.sized and config.producer != IK and config.options.mapped()):
        return False
    seen, passes = uploading[0]
    return (
        seen.job.is_first
        and seen.value > 3
        and passes * setup.host.experts * config.shape.expert_bytes < _SLOWEST_LINK * seen.value
    )


def _follows_without_placement(base: Baseline, measured: Sequence[Baseline], new: Config, phase: Phase) -> bool:
    """Batch sizes and offload do, once host experts are certain or several widths are measured."""
    old = base.config
    if new.host != old.host:
        return False
    if phase == "generation" or new.setup == old.setup or old.seen_pinned is not None:
        return True
    return base.kind == "sweep" and len(_widths(measured, phase)) > 1 and new.pinned == old.pinned


def _widths(pool: Sequence[Baseline], phase: Phase) -> set[int]:
    """Of the widest pass of each test."""
    tests = ((one, result.test) for one in pool for result in one.results if result.test.phase == phase)
    return {min(one.config.setup.ubatch, max(max(work.lengths) for work in test.works)) for one, test in tests}


def _unmodelled(old: Config, measured: Sequence[Baseline], new: Config, phase: Phase) -> Iterator[str]:
    """For prompts, repacking comes down to no offload. Threads are learned from runs that differ in them."""
    before, after = old.options.given(), new.options.given()
    for name in UNMODELLED:
        if name in before and before[name] != after[name] and (name, phase) != ("run_time_repack", "prompt"):
            yield name
    counts = {(one.config.setup.threads, one.config.setup.batch_threads) for one in measured}
    if (
        new.host
        and old.setup.threads
        and len(counts) == 1 != len(counts | {(new.setup.threads, new.setup.batch_threads)})
    ):
        yield "n_threads"
