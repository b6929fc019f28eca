"""Makes an action of a wish, and gives it its gain."""

from dataclasses import replace

from moetrace.analyses.frames import Frames
from moetrace.analyses.placement.experts import OVERRIDES
from moetrace.analyses.prediction import predictor
from moetrace.analyses.run import Run
from moetrace.analyses.verdicts import Action, Basis, Phase
from moetrace.rules.flags import BY_SPELLING
from moetrace.rules.flags.wishes import Wish

NOTICEABLE = 1.05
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
    names = dict.fromkeys((*wish.drop, *OVERRIDES * overrides))
    possible = tuple(name for name in names if not name.startswith("-") or run.has_flag(name))
    given = tuple(name for name in names if name in run.flags or name in run.environment)
    return given if given or (run.flags_known and wish.args) else possible


def priced(frames: Frames, found: Action, wish: Wish, prompt_tokens: int | None = None) -> Action:
    """With the speed-up that `whatif` predicts for the wish, unless it knows of no effect."""
    gain = predictor(frames).gain(wish, prompt_tokens)
    own, also = (gain.prompt, None) if found.phase == "prompt" else (gain.generation, gain.prompt)
    if own is None or own.low == own.high == 1:
        return found
    prompt_gain = (round(also.low, 2), round(also.high, 2)) if also and also.low > NOTICEABLE else None
    low, high = round(own.low, 2), round(own.high, 2)
    return replace(found, low=low, high=high, rests_on=own.rests_on, prompt_gain=prompt_gain)
