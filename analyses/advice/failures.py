"""What stops everything, and so comes first: no GPU, or a pinning that failed."""

from moetrace.analyses.placement.pinning import unpinned_buffer
from moetrace.analyses.run import Run
from moetrace.analyses.run.load import total
from moetrace.analyses.verdicts import Action, Conclusions, Notice
from moetrace.analyses.wording import size


def no_gpu(run: Run) -> Conclusions:
    lines = run.load.lines
    if lines("no_kernels"):
        remedy = "Build again with this GPU in `CMAKE_CUDA_ARCHITECTURES`: this build has no kernels for it"
        return Conclusions(actions=(Action("use_gpu", summary=remedy, basis="logged"),))
    if run.gpus != ():
        return Conclusions()
    failed = next((line for line in lines("no_gpu") if line.text), None)
    if failed:
        cause = f'{failed.name} did not start ("{failed.text}")'
        remedy = "Check the driver, the variables that hide devices, and a container's access to the GPU"
    elif (backends := lines.first("backends")) and backends.text != "CPU":
        cause, remedy = f"The build has {backends.text}, but used no device", "Check the driver and `--device`"
    else:
        cause = "This build has no GPU backend, or it found no GPU"
        remedy = "If the machine has a GPU, use a CUDA, ROCm or Vulkan build"
    message = f"{cause}, so everything runs on the CPU, whatever the flags say."
    notice = Notice("no_gpu", message, lines.at("no_gpu", "backends", "weights"), urgent=True)
    return Conclusions(warnings=(notice,), actions=(Action("use_gpu", summary=remedy, basis="logged"),))


def failed_pinning(run: Run) -> Conclusions:
    lines = run.load.lines
    failure = lines.first("pin_failed")
    if failure is None or run.placement.memory == "cache":
        return Conclusions()
    buffer = unpinned_buffer(run, failure)
    held = (
        {"KV": "the KV cache of the layers on the CPU", "": "weights"}.get(buffer.text, "a work buffer")
        if buffer
        else ""
    )
    amount = size(total([failure])) if failure.value else "some"
    message = f"Pinning {amount} of host memory failed{f', for {held}' * bool(held)}. Uploads from there are slower."
    return Conclusions(warnings=(Notice("pin_failed", message, failure.at, urgent=True),))
