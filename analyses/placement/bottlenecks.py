"""What each phase waits for, as far as a log shows it. Measured shares take the place of these."""

from collections.abc import Iterator

from moetrace.analyses.placement.offload import rule_known, threshold
from moetrace.analyses.run import Run
from moetrace.analyses.verdicts import Basis, Bottleneck, Verdict
from moetrace.analyses.wording import counted, size

_SURE_FROM_SHARE = 0.2  # of the layers: below it the GPU's part may be the larger
_SLOWEST_LINK_MIB_S = 1500


def bottlenecks(run: Run, offload: Verdict) -> Iterator[Bottleneck]:
    placement = run.placement
    if run.failed:
        return
    if run.gpus == ():
        yield Bottleneck("prompt", "cpu", None, "derived", "wait for the CPU")
        yield Bottleneck("generation", "cpu", None, "derived", f"waits for the CPU{_read_per_token(run)}")
    elif (placement.some_on_host or placement.cpu_blocks) and placement.memory != "cache":
        in_doubt = not run.has_link or (offload.state == "unknown" and offload.blockers)
        if placement.some_on_host and not in_doubt:
            yield _prompt(run, offload)
    if run.gpus != () and run.generates_on_cpu:
        basis = _basis(run)
        whole = f", and runs {counted(placement.cpu_blocks, 'whole layer')}" if placement.cpu_blocks else ""
        reads = _read_per_token(run)
        summary = f"waits for the CPU{reads}{whole if reads else whole.replace('and', 'which')}"
        yield Bottleneck("generation", "cpu", None, basis, summary)


def _basis(run: Run) -> Basis:
    blocks, count = run.model.expert_blocks, run.placement.about_host_layers or run.placement.cpu_blocks
    layers = len(blocks) if blocks else run.model.n_layers
    large = layers and count and count >= _SURE_FROM_SHARE * layers
    return "derived" if large and (run.model.has_experts or run.placement.cpu_blocks) else "suspected"


def _prompt(run: Run, offload: Verdict) -> Bottleneck:
    placement, speed, start = run.placement, run.speeds.prompt, threshold(run)
    if offload.state == "dormant":
        return Bottleneck("prompt", "cpu", None, _basis(run), "wait for the CPU, which multiplies the host experts")
    if speed and speed.tokens and start and (speed.requests["tokens"] < start).all():
        summary = f"wait for the CPU: these had under {start:,} tokens, and only longer ones upload the experts"
        return Bottleneck("prompt", "cpu", None, _basis(run) if rule_known(run) else "suspected", summary)
    ubatch = run.options.n_ubatch
    batch = f"each batch of {ubatch:,} tokens" if ubatch else "each batch"
    sent = f"up to {size(placement.host_mib)} of experts" if placement.host_mib else "the host experts"
    memory = {"pinned": ", from pinned memory", None: ""}.get(placement.memory, ", from pageable memory")
    sure = offload.state == "engaged" and _basis(run) == "derived"
    if was_cold(run):
        summary = "waited for the mapped file to be read from disk, as a first one does: time a second prompt"
        return Bottleneck("prompt", "upload", None, "suspected", summary)
    sure &= not _slower_than_any_link(run)
    summary = f"wait for uploads: {batch} sends {sent} to the GPU again{memory}"
    return Bottleneck("prompt", "upload", None, "derived" if sure else "suspected", summary)


def _slower_than_any_link(run: Run) -> bool:
    speed, ubatch, host_mib = run.speeds.prompt, run.options.n_ubatch, run.placement.host_mib
    if not (speed and speed.tokens and ubatch and host_mib):
        return False
    batches = int((speed.requests["tokens"] / ubatch).ceil().sum())
    return batches * host_mib / speed.seconds < _SLOWEST_LINK_MIB_S


def was_cold(run: Run) -> bool:
    """Whether the only prompt says nothing of later ones."""
    single = run.speeds.prompt is not None and run.speeds.prompt.requests.height == 1
    large = (run.placement.host_mib or 0) > _SLOWEST_LINK_MIB_S
    return single and large and run.placement.memory == "mapped" and _slower_than_any_link(run)


def _read_per_token(run: Run) -> str:
    model, host_mib = run.model, run.placement.host_mib
    if not (host_mib and model.n_experts and model.top_k):
        return ""
    return f", which reads {size(host_mib * model.top_k / model.n_experts)} of experts for each token"
