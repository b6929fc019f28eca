"""The whole answer to a question about flags: speeds, memory, what patterns match, and flags for a budget."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from moetrace.analyses.prediction import budget, cautions, patterns
from moetrace.analyses.prediction.baselines import Test
from moetrace.analyses.prediction.configs import Config
from moetrace.analyses.prediction.costs.work import Work
from moetrace.analyses.prediction.header import mismatch
from moetrace.analyses.prediction.memory import Memory, memory_of
from moetrace.analyses.prediction.predicting import Predictor
from moetrace.analyses.prediction.speeds import Pool, Speed
from moetrace.analyses.verdicts import Notice
from moetrace.analyses.wording import listed
from moetrace.rules.flags import ALL_LAYERS, Options, read_flags, with_flags
from moetrace.rules.flags.wishes import Wish

_RUNNERS_UP = 3
_PLACEMENT_ASSUMED = Notice(
    "placement_assumed", "The table does not show its -ot. It is taken to have had all experts in host memory too."
)


@dataclass(frozen=True)
class Candidate:
    """`relative_time` is the likely time for the mix of tokens, over that of the chosen flags."""

    args: tuple[str, ...]
    vram_mib: float
    prompt_tps: float | None
    generation_tps: float | None
    relative_time: float


@dataclass(frozen=True)
class Budget:
    """The first candidate is the chosen one. The tokens are those of one request."""

    vram_mib: float
    margin_mib: int
    prompt_tokens: int
    generated_tokens: int
    candidates: tuple[Candidate, ...]


@dataclass(frozen=True)
class Outlook:
    """`before` has the speeds of the log that the flags are added to, by test."""

    setup: str
    speeds: tuple[Speed, ...]
    before: dict[str, float]
    memory: Memory
    matches: tuple[patterns.Match, ...]
    budget: Budget | None
    warnings: tuple[Notice, ...]


def outlook(
    predictor: Predictor,
    words: Sequence[str],
    dropped: Sequence[str] = (),
    vram_mib: float | None = None,
    mix: tuple[int, int] | None = None,
) -> Outlook:
    """`mix` is the prompt and generated tokens of a request, in place of the input's own."""
    usual = predictor.pool(Options()).base.config
    reading = read_flags(words, usual.producer, usual.build)
    changes = Wish(drop=tuple(dropped)).options() | reading.options
    pool = predictor.pool(changes)
    restated = _restates_hidden_placement(pool, changes)
    changes = replace(changes, overrides=None) if restated else changes
    config, tests = pool.base.config.changed(changes), _tests(pool, mix)
    warnings = [*cautions.of_reading(reading, usual), *_left_out(predictor, pool)]
    warnings += [_PLACEMENT_ASSUMED] * restated
    plan = None
    if vram_mib is not None:
        kept = [words[place] for setting in reading.settings for place in setting.at]
        plan, config = _budget(
            pool, changes, vram_mib, tests if mix or pool.base.kind == "log" else budget.mix_of([]), kept
        )
    warnings += [
        *cautions.of_changes(pool, changes, config),
        *(cautions.of_choice(config) if plan else cautions.of_memory(pool, config)),
    ]
    speeds = pool.speeds([(config, test) for test in tests])
    base, sized = pool.base, config
    if predictor.model and config.shape is not predictor.model:
        warnings.append(mismatch(predictor.model, base.file))
        base = Predictor([], predictor.model.header).baselines[0]
        sized = replace(base.config, producer=config.producer, build=config.build).changed(changes)
    found = patterns.matches(sized, changes.overrides or ())
    return Outlook(
        _described(config),
        tuple(speeds),
        {result.test.name: result.tps for result in pool.base.results if pool.base.kind == "log" and not mix},
        memory_of(base, sized),
        tuple(found),
        plan,
        (*patterns.notices(sized, found), *warnings),
    )


def _restates_hidden_placement(pool: Pool, changes: Options) -> bool:
    """Someone who repeats a sweep's whole command with another `-ub` also repeats its `-ot exps=CPU`."""
    base = pool.base.config
    if not (pool.base.kind == "sweep" and base.hidden and changes.overrides and changes.n_ubatch):
        return False
    host = base.changed(changes).host
    return host.experts == 1 or host.n_cpu_moe == ALL_LAYERS


def _tests(pool: Pool, mix: tuple[int, int] | None) -> list[Test]:
    """A phase that a log lacks is listed too, so that the answer says which run would give it."""
    if mix:
        works = (Work("prompt", mix[:1]), Work("generation", mix[1:], depth=mix[0]))
        return [Test(work.phase, (work,)) for work in works]
    return pool.tests if pool.base.kind == "sweep" else budget.mix_of(pool.tests)


def _budget(
    pool: Pool, changes: Options, vram_mib: float, mix: list[Test], words: Sequence[str]
) -> tuple[Budget, Config]:
    choices = budget.choose(pool, changes, vram_mib, mix)[: 1 + _RUNNERS_UP]
    speeds = pool.speeds([(choice.config, test) for choice in choices for test in mix])
    candidates = (
        Candidate(
            tuple(with_flags(words, choice.args)), choice.vram_mib, prompt.tps, generation.tps, choice.relative_time
        )
        for choice, prompt, generation in zip(choices, speeds[::2], speeds[1::2], strict=True)
    )
    prompt_tokens, generated = (round(test.tokens / test.requests) for test in mix)
    return Budget(vram_mib, budget.margin_mib(pool), prompt_tokens, generated, tuple(candidates)), choices[0].config


def _left_out(predictor: Predictor, pool: Pool) -> Iterator[Notice]:
    used = {one.file for one in pool.members}
    files = dict.fromkeys(one.file for one in predictor.baselines if one.results and one.file not in used)
    cause = f"its placement is unknown, or its model, machine or other flags are not those of {pool.base.file}"
    if files:
        yield Notice("runs_left_out", f"Not used: {listed(files)}, as {cause}.")
    for file, gpu in predictor.links.join(pool.links, on="device", how="anti").select("file", "device").rows():
        cause = f"it is of another GPU ({gpu}). Run moetrace bench --link on the machine of {pool.base.file}"
        yield Notice("link_left_out", f"Not used: {file}, as {cause}.")


def _described(config: Config) -> str:
    """`experts of 8 of 12 layers in pageable host memory, batches of 512 tokens`."""
    model, host, memory = config.shape, config.host, "pinned" if config.pinned else "pageable"
    if model.n_experts == 0:
        placed = "a model without experts"
    elif host.hidden:
        placed = "experts placed as in the run"
    elif not host:
        placed = "all on the GPU"
    elif config.on_host is not None and model.expert_blocks:
        placed = f"experts of {config.host_layers} of {len(model.expert_blocks)} layers in {memory} host memory"
    else:
        which = (
            "all layers"
            if host.n_cpu_moe == ALL_LAYERS
            else f"{host.n_cpu_moe} layers"
            if host.n_cpu_moe
            else "the layers that -ngl leaves"
        )
        placed = f"experts of {which} in {memory} host memory"
    offload = ", never offloaded" if host and config.min_batch == math.inf else ""
    return f"{placed}{offload}; batches of {config.setup.ubatch} tokens"
