"""Makes an action of a wish."""

from moetrace.analyses.run import Run
from moetrace.analyses.verdicts import Action, Basis, Phase
from moetrace.rules.flags import BY_SPELLING
from moetrace.rules.flags.wishes import OVERRIDES, Wish

# For a program whose flags are not known, such as ollama.
_IN_WORDS = {
    "allow_offload": "Let prompts be offloaded",
    "drop_speculation": "Turn speculation off",
    "join_gate_and_up": "Keep gate and up together",
    "keep_prompt_cache": "Keep the whole sliding-window cache",
    "more_experts_on_gpu": "Keep fewer layers' experts on the CPU",
    "pin_memory": "Turn mmap off",
    "raise_offload_threshold": "Offload only longer prompts",
    "raise_ubatch": "Raise the batch size",
    "reduce_memory": "Use a shorter context, a smaller batch or fewer GPU layers",
    "threads": "Use one thread for each core",
}


def action(
    run: Run, code: str, wish: Wish | None, phase: Phase | None, summary: str, basis: Basis = "derived"
) -> Action:
    """Without a wish, `summary` is the whole advice."""
    if wish is None:
        return Action(code, phase=phase, basis=basis, summary=summary)
    if not run.takes_flags:
        return Action(code, phase=phase, basis=basis, summary=f"{_IN_WORDS[code]}: {summary}")
    return Action(code, wish.args, wish.env, phase, basis=basis, summary=summary, drop=_dropped(run, wish))


def _dropped(run: Run, wish: Wish) -> tuple[str, ...]:
    """Of the flags that the run may have had. Overrides add up, so a new one needs all old ones gone."""
    overrides = any(word in BY_SPELLING and BY_SPELLING[word].name in OVERRIDES for word in wish.args)
    names = [
        name for name in dict.fromkeys((*wish.drop, *OVERRIDES * overrides)) if run.overridden or name not in OVERRIDES
    ]
    build = run.producer.build
    possible = tuple(
        name for name in names if name not in BY_SPELLING or BY_SPELLING[name].exists_in(run.producer.name, build)
    )
    given = tuple(name for name in names if name in run.flags or name in run.environment)
    return given if given or (run.flags_known and wish.args) else possible
