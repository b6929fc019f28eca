"""What makes prompts faster while experts stay in host memory: pinning, larger batches, and offload itself."""

from collections.abc import Iterator

import polars as pl

from moetrace.analyses.advice.actions import action
from moetrace.analyses.placement.notices import exceeds_ram
from moetrace.analyses.placement.offload import threshold
from moetrace.analyses.run import Run
from moetrace.analyses.verdicts import Action, Verdict
from moetrace.rules.flags import wishes
from moetrace.rules.flags.wishes import Wish

_SIDE_EFFECTS = {"repacked": "; generation may lose a little", "old_build": "; or update, and keep it"}
_UBATCHES = (2048, 4096)
_OFFLOAD_PAYS_FROM = 256  # tokens; the H100 sweep and a public one break even between 256 and 512


def pinning(run: Run, pinned: Verdict) -> Wish | None:
    remedies = {
        "mmap": wishes.no_mmap(run.producer.name, run.oldest_build),
        "disabled_by_env": Wish(drop=("GGML_CUDA_NO_PINNED",)),
    }
    return None if exceeds_ram(run) or not pinned.blockers else remedies.get(pinned.blockers[0].code)


def larger_batch(run: Run) -> Wish | None:
    """The next size that the run's prompts would fill further, and that is offloaded."""
    now, speed = run.options.ubatch(), run.speeds.prompt
    wanted = next((size for size in _UBATCHES if size > now and size >= (threshold(run) or 0)), None)
    if (
        wanted is None
        or not (speed or run.options.n_ubatch or run.load.lines("ready"))
        or wanted > (run.options.n_ctx or wanted)
    ):
        return None
    filled = speed is None or not speed.tokens or (speed.requests["tokens"] > now).any()
    return wishes.ubatch(wanted, run.options.n_batch) if filled or now < _UBATCHES[0] else None


def actions(run: Run, offload: Verdict, pinned: Verdict) -> Iterator[Action]:
    """Where prompts stay on the CPU, pinning alone changes nothing, so it comes with the flag that ends that."""
    pin, batch = pinning(run, pinned), larger_batch(run)
    blocker = offload.blockers[0] if offload.blockers else None
    if blocker is None:
        if pin:
            yield action(run, "pin_memory", pin, "prompt", "uploads from pinned memory; loads more slowly")
        if batch:
            yield action(run, "raise_ubatch", batch, "prompt", _fewer_uploads(run))
        yield from _higher_threshold(run)
        for old in (blocker for blocker in pinned.blockers if blocker.code == "old_build"):
            yield Action("update_build", phase="prompt", basis="suspected", summary=old.advice.rstrip("."))
    elif blocker.code == "below_threshold" and batch:
        summary = f"prompts of {threshold(run):,} tokens and more then run on the GPU"
        yield action(run, "raise_ubatch", batch + (pin or Wish()), "prompt", summary)
    elif wish := _allowing(run, blocker.code):
        if (batch and run.options.ubatch() < 2 * (threshold(run) or 0)) or (batch and blocker.code == "repacked"):
            wish += batch
        summary = "long prompts then run on the GPU" + _SIDE_EFFECTS.get(blocker.code, "")
        yield action(run, "allow_offload", wish + (pin or Wish()), "prompt", summary, blocker.basis)
    else:
        yield Action("allow_offload", phase="prompt", basis=blocker.basis, summary=blocker.advice.rstrip("."))


def _allowing(run: Run, code: str) -> Wish | None:
    if code == "offload_disabled":
        return wishes.offload(True, run.producer.name, run.oldest_build)
    if code == "old_build":
        return Wish(drop=("--fused-moe",))
    if code == "repacked" and run.options.run_time_repack:
        return Wish(drop=("--run-time-repack",))
    if run.placement.memory == "repacked" and run.has_flag("--no-repack"):
        return Wish(("--no-repack",), drop=("--no-host",) * bool(run.recorded.no_host))
    return None


def _fewer_uploads(run: Run) -> str:
    speed, now = run.speeds.prompt, run.options.n_ubatch
    if now and speed and speed.tokens and (speed.requests["tokens"] <= now).all():
        return f"fewer uploads, for prompts longer than {now:,} tokens"
    return "fewer uploads for each prompt" + ", if the batch is smaller now" * (now is None and not run.flags_known)


def _higher_threshold(run: Run) -> Iterator[Action]:
    speed, start = run.speeds.prompt, threshold(run)
    if not (speed and speed.tokens and start and start < _OFFLOAD_PAYS_FROM):
        return
    short = speed.requests.filter(pl.col("tokens").is_between(start, _OFFLOAD_PAYS_FROM, closed="left"))
    model = run.model
    wish = wishes.offload_from(_OFFLOAD_PAYS_FROM, run.producer.name, run.oldest_build, model.n_experts, model.top_k)
    if wish and short["seconds"].sum() > speed.seconds / 2:
        summary = f"most prompts are under {_OFFLOAD_PAYS_FROM} tokens, where the CPU may be done before an upload is"
        yield action(run, "raise_offload_threshold", wish, "prompt", summary, "suspected")
