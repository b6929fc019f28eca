"""The verdict `pinned_uploads`: whether the host experts lie in memory that a GPU can read by itself."""

from moetrace.analyses.run import Run
from moetrace.analyses.run.gpus import on_host
from moetrace.analyses.run.load import Line
from moetrace.analyses.verdicts import Blocker, Verdict
from moetrace.analyses.wording import size
from moetrace.rules.flags import Options
from moetrace.rules.flags.table import IK
from moetrace.rules.offload import pins_host_experts

_FEATURE = "pinned_uploads"


def verdict(run: Run) -> Verdict:
    placement = run.placement
    shares_memory = any(gpu.shares_ram for gpu in (run.gpus or ())[:1])
    if run.model.dense or run.gpus == () or placement.some_on_host is False or shares_memory:
        return Verdict(_FEATURE, "not_applicable", "No experts are uploaded from host memory.")
    if placement.memory in ("repacked", "cache"):
        return Verdict(_FEATURE, "not_applicable", "The host experts are in a buffer of their own kind.")
    if placement.memory == "pinned":
        return Verdict(_FEATURE, "engaged", "the host experts are in pinned memory")
    if placement.memory is None:
        return Verdict(_FEATURE, "unknown", "The input does not show in which memory the experts are.")
    blocker = _blocker(run)
    summary = "the host experts are in pageable memory" + (f": {blocker.title}" if blocker else "")
    return Verdict(_FEATURE, "dormant", summary, (blocker,) if blocker else ())


def unpinned_buffer(run: Run, failure: Line) -> Line | None:
    """The buffer that took the place of one that could not be pinned has its size."""
    buffers = (line for line in run.load.lines("weights", "buffer") if on_host(line.name))
    return next((line for line in buffers if abs((line.value or 0) - (failure.value or -9)) < 1), None)


def can_pin(run: Run) -> bool:
    """Old builds leave an override's tensors in plain memory, whatever the load mode."""
    if run.producer.name == IK and any(line.text == "CPU" for line in run.load.lines("override")):
        return False
    by_ngl_alone = not run.overridden
    return by_ngl_alone or pins_host_experts(Options(load_mode="none"), run.producer.name, run.producer.build)


def _blocker(run: Run) -> Blocker | None:
    lines, placement = run.load.lines, run.placement
    for failure in lines("pin_failed"):
        buffer = unpinned_buffer(run, failure)
        if buffer is None or buffer in lines("weights"):
            amount = size(failure.value) if failure.value else "them"
            advice = "Free some RAM, or keep fewer experts there. Windows pins at most about half of the RAM."
            return Blocker("pin_failed", "logged", f"pinning {amount} failed", advice, evidence=failure.at)
    if run.options.no_pinned:
        return Blocker("disabled_by_env", "derived", "GGML_CUDA_NO_PINNED is set", "Unset it: any value counts.")
    if not can_pin(run):
        since = "March 26, 2026" if run.producer.name == IK else "b6049"
        advice = f"Update: builds from {since} on can upload from pinned memory, which is faster."
        return Blocker("old_build", "derived", "this build does not pin what `-ot` moves", advice)
    mapped = placement.memory == "mapped" or (not lines("weights") and run.flags_known and run.options.mapped())
    if run.producer.name == IK:  # it prints a mapped buffer as CPU, and pins overridden experts in spite of mmap
        mapped = not run.overridden and not lines("pin_failed")
    if mapped:
        advice = "Load the file instead of mapping it. That takes longer, and the experts must fit in RAM."
        return Blocker("mmap", "logged", "the file is mapped (mmap)", advice, evidence=placement.memory_evidence)
    if not lines("weights") and run.producer.name != IK and not run.options.load_mode:  # a trace shows no load mode
        return Blocker(
            "mmap", "suspected", "the file is probably mapped (mmap)", "Load the file instead of mapping it."
        )
    if (
        lines("weights")
        and not run.options.no_host
        and (lines("override") if run.producer.name == IK else run.options.load_mode)
    ):
        advice = "A failed pinning is logged only at debug verbosity. Check the free RAM, and GGML_CUDA_NO_PINNED."
        title = "pinning failed, or is switched off"
        return Blocker("pin_failed", "suspected", title, advice, evidence=placement.memory_evidence)
    return None
