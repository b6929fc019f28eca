"""The verdict `gpu_experts`: how many experts are on a GPU, and what keeps the others off it."""

from collections.abc import Iterator

from moetrace.analyses.frames import Frames
from moetrace.analyses.run import Run
from moetrace.analyses.verdicts import Blocker, State, Verdict
from moetrace.analyses.wording import counted, listed, size
from moetrace.rules.flags import ALL_LAYERS, BY_SPELLING, CpuMoe
from moetrace.rules.flags.wishes import OVERRIDES
from moetrace.rules.gpu_memory import SPARE_MIB

_FEATURE = "gpu_experts"
_ALL_OF_THEM = 0.85  # of the experts' estimated size


def verdict(frames: Frames, run: Run) -> Verdict:
    placement = run.placement
    if run.model.dense:
        return Verdict(_FEATURE, "not_applicable", f"The model is dense: it has no experts.{_of_dense(run)}")
    if run.gpus == ():
        evidence = run.load.lines.at("no_gpu", "weights", "gpu_listed")
        blocker = Blocker("no_gpu", "logged", "No GPU is in use", "Use a build that sees your GPU.", evidence=evidence)
        return Verdict(_FEATURE, "dormant", "the whole model runs on the CPU", (blocker,))
    if placement.some_on_host is False:
        blocks = run.model.expert_blocks
        return Verdict(_FEATURE, "engaged", f"all {len(blocks)} layers have theirs there" if blocks else "all of them")
    if placement.memory == "cache":
        return Verdict(_FEATURE, _state(frames, run), f"{_extent(run)}, behind the expert cache{_free_memory(run)}")
    blockers = tuple(_blockers(run))
    if not (placement.some_on_host or blockers):
        return Verdict(_FEATURE, "unknown", "The input does not show where the weights are. A whole log does.")
    causes = f", because of {listed(blocker.title for blocker in blockers)}" * bool(blockers)
    return Verdict(_FEATURE, _state(frames, run), f"{_extent(run)}{causes}{_free_memory(run)}", blockers)


def _of_dense(run: Run) -> str:
    blocks, n_layers = run.placement.cpu_blocks, run.model.n_layers
    if blocks is None or not run.gpus:
        return ""
    if blocks == 0:
        return " All its layers are on the GPU."
    return f" {blocks} of its {n_layers} layers run on the CPU, because of the limit on GPU layers{_free_memory(run)}."


def _state(frames: Frames, run: Run) -> State:
    placement, blocks = run.placement, run.model.expert_blocks
    if placement.tensors:
        return "dormant" if all(tensor.on_host for tensor in placement.tensors) else "partial"
    if blocks and placement.host_mib and placement.layer_mib and placement.about_host_layers:
        whole = placement.host_mib >= _ALL_OF_THEM * placement.layer_mib * len(blocks)
        return "dormant" if whole and placement.about_host_layers == len(blocks) else "partial"
    if placement.host_layers and frames.kernels.height:  # generation multiplies on the GPU only what lives there
        narrow = frames.steps.join(frames.passes.filter(phase="generation"), left_on="pass_id", right_on="id")
        return "partial" if narrow["executions"].sum() else "dormant"
    if blocks and placement.about_host_layers:
        return "partial" if placement.about_host_layers < 0.9 * len(blocks) else "unknown"
    if _asked_layers(run) == ALL_LAYERS:
        return "dormant"
    offloaded = run.load.lines.first("offloaded")
    return "partial" if placement.cpu_blocks and offloaded and offloaded.value else "unknown"


def _asked_layers(run: Run) -> int | None:
    """What a recorded `--cpu-moe` or `--n-cpu-moe` asks for, where no `-ot` has a say."""
    given = run.recorded.overrides or ()
    counts = [entry.layers for entry in given if isinstance(entry, CpuMoe)]
    return max(counts) if counts and len(counts) == len(given) else None


def _extent(run: Run) -> str:
    placement, blocks = run.placement, run.model.expert_blocks
    amount = f" ({size(placement.host_mib)})" if placement.host_mib else ""
    if not placement.about_host_layers:
        if placement.cpu_blocks:
            return f"{counted(placement.cpu_blocks, 'layer')} run on the CPU"
        if asked := _asked_layers(run):
            return (
                f"{'all experts' if asked == ALL_LAYERS else f'the experts of up to {asked} layers'} are in host memory"
            )
        named = any("_exps" in line.name for line in run.load.lines("override", "moved"))
        return f"some {'experts' if named else 'weights, most likely experts,'} are in host memory{amount}"
    count = placement.about_host_layers
    layers = (
        f"{count} of {len(blocks)} layers"
        if blocks and placement.layer_mib and (run.model.layer_experts_mib or placement.tensors)
        else counted(count, "layer")
    )
    if placement.host_layers is None:
        return f"{'probably ' * (run.model.n_experts is None)}the experts of about {layers} are in host memory{amount}"
    roles = {tensor.role for tensor in placement.tensors if tensor.on_host}
    part = None not in roles and any(tensor.role not in roles for tensor in placement.tensors if tensor.role)
    what = listed(f"ffn_{role}_exps" for role in sorted(filter(None, roles))) if part and roles else "theirs"
    return f"{layers} keep{'s' * (count == 1)} {what} in host memory{amount}"


def _free_memory(run: Run) -> str:
    gpus = run.gpus or ()
    free = [gpu.free_mib for gpu in gpus if gpu.free_mib is not None]
    if not free or run.load.lines("lacks", "no_memory"):
        return ""
    if max(free) < SPARE_MIB:
        return "; VRAM is full"
    amount = size(sum(max(0, mib) for mib in free))
    if any(gpu.guessed for gpu in gpus):
        return f"; about {amount} of VRAM should be free"
    return f"; {amount} of VRAM is free"


def _may_have_cpu_moe(run: Run) -> bool:
    before = run.producer.before
    return BY_SPELLING["--n-cpu-moe"].exists_in(run.producer.name, run.producer.build or (before and before - 1))


def _blockers(run: Run) -> Iterator[Blocker]:
    """`--fit` works by overrides and by lowering `-ngl`, so it is named in their place."""
    lines, placement, recorded = run.load.lines, run.placement, run.recorded
    fit_acted = lines("fit_override") or (lines("fit_layers") and not lines("fit_failed"))
    nothing_asked = run.flags_known and not recorded.overrides and recorded.n_gpu_layers is None
    if fit_acted or (
        nothing_asked and run.has_flag("--fit-target") and recorded.fit is not False and placement.some_on_host
    ):
        advice = "It keeps a margin of VRAM free. A smaller margin or a shorter context leaves room for more experts."
        evidence = lines.at("fit_target", "fit_override", "fit_layers")
        yield Blocker("fit", "logged" if fit_acted else "derived", "`--fit`", advice, evidence=evidence)
        return
    if placement.cpu_blocks:
        offloaded = lines.first("offloaded")
        title = f"a limit of {offloaded.value:.0f} GPU layers" if offloaded else "a limit on GPU layers"
        advice = "Attention then runs on the CPU too. Give every layer to the GPU, and move only experts off it."
        yield Blocker(
            "gpu_layers", "logged", title + " (`-ngl`)" * run.takes_flags, advice, evidence=lines.at("offloaded")
        )
    beyond_ngl = placement.cpu_blocks == 0 or (placement.about_host_layers or 0) > 1.1 * (placement.cpu_blocks or 1e9)
    named = lines.at("override", "mmap_warning")
    if placement.some_on_host and (
        named or beyond_ngl or recorded.overrides or (lines("moved") and not placement.cpu_blocks)
    ):
        advice = "Move fewer layers' experts to the host where VRAM allows."
        sure = recorded.overrides or lines("fit_failed", "fit_end", "weights")
        flags = "`-ot`, `--cpu-moe` or `--n-cpu-moe`" if _may_have_cpu_moe(run) else "`-ot`"
        flags = listed(f"`{name}`" for name in OVERRIDES if name in run.flags) or flags
        title = "an override" + f" ({flags}{'' if sure else ', or one that `--fit` made'})" * run.takes_flags
        yield Blocker(
            "override", "derived" if sure else "suspected", title, advice, evidence=named or placement.evidence
        )
