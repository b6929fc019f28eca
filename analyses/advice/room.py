"""What to do with the VRAM that is left, and with layers that `-ngl` left on the CPU."""

import math
from collections import defaultdict
from collections.abc import Iterator

from moetrace.analyses.advice import overrides
from moetrace.analyses.advice.actions import action
from moetrace.analyses.advice.gains import priced
from moetrace.analyses.frames import Frames
from moetrace.analyses.prediction import predictor
from moetrace.analyses.run import Run
from moetrace.analyses.verdicts import Action, Verdict
from moetrace.analyses.wording import counted, listed
from moetrace.rules.flags import wishes
from moetrace.rules.flags.table import IK
from moetrace.rules.flags.wishes import OVERRIDES, Wish

_CODE = "more_experts_on_gpu"
_FIT_MARGIN_MIB = 1024
_WORTH_A_RESTART = 1.03
_ALL_FIT = "all experts fit in VRAM"


def all_fit(frames: Frames, run: Run) -> bool:
    room, placement = _room(frames, run, Wish()), run.placement
    if not (room and placement.host_mib and placement.layer_mib and placement.about_host_layers):
        return False
    needed = min(placement.about_host_layers, math.ceil(placement.host_mib / placement.layer_mib))
    return sum(room.values()) >= needed


def more_experts(frames: Frames, run: Run, experts: Verdict, batch: Wish) -> Iterator[Action]:
    """`batch` is a larger batch that was advised before, and that the experts must leave room for."""
    causes, now = {blocker.code for blocker in experts.blockers}, run.placement.about_host_layers or 0
    everything = all_fit(frames, run)
    room = _room(frames, run, Wish() if everything else batch)
    gained = now if everything else min(now, sum(room.values())) if room and _whole_layers(run) else None
    if "fit" in causes:
        wish, summary = _smaller_margin(run), _ALL_FIT if everything else "uses the VRAM that the margin leaves free"
    elif "gpu_layers" in causes:
        wish, summary = _all_layers(run, gained)
    else:
        wish = _moved(run, gained, room) if gained and room else None
        beside = " beside the larger batch" * bool(batch.args)
        summary = _ALL_FIT if everything else f"{counted(gained or 0, 'more layer')} should fit{beside}"
    if wish is None:
        if gained and room and not causes & {"fit", "gpu_layers"}:
            shares = listed(f"{layers} on {name}" for name, layers in room.items() if layers)
            yield Action(
                _CODE, phase="generation", summary=f"Keep the experts of more layers in VRAM: {shares} should fit"
            )
        elif now and room is None and "fit" not in causes:
            summary = "Check the free VRAM, which this input does not show, and fill it with the experts of more layers"
            yield Action(_CODE, phase="generation", basis="suspected", summary=summary)
        return
    if run.producer.wrapper:
        yield Action(_CODE, phase="generation", summary="Use a shorter context or a smaller file, so that more fits")
        return
    counted_on_room = gained and wish != wishes.all_layers()
    guessed = bool(counted_on_room) and any(gpu.guessed for gpu in run.gpus or ())
    summary += ", going by the card's name" * guessed
    found = action(run, _CODE, wish, "generation", summary, "suspected" if guessed else "derived")
    alike = wish if gained is None else wishes.all_layers() + overrides.host_layers(run, _capped(run, now - gained))
    found = priced(frames, found, alike)
    if run.placement.cpu_blocks or (found.high or math.inf) >= _WORTH_A_RESTART:
        yield found


def _room(frames: Frames, run: Run, beside: Wish) -> dict[str, int] | None:
    """In layers, for each GPU. It is negative only where experts must make room for blocks that `-ngl` left out."""
    if not run.placement.cpu_blocks:
        room = predictor(frames).more_layers(beside)
        return room and {name: max(0, layers) for name, layers in room.items()}
    stay = overrides.host_layers(run, run.placement.about_host_layers or 0)
    return predictor(frames).more_layers(beside + wishes.all_layers() + stay)


def _whole_layers(run: Run) -> bool:
    """Where only some tensors of each layer are on the host, a count of layers says nothing of what fits."""
    placement = run.placement
    return (placement.host_mib or 0) >= 0.8 * (placement.layer_mib or 0) * (placement.about_host_layers or 0)


def _capped(run: Run, layers: int) -> int:
    return min(layers, len(run.model.expert_blocks or range(layers)))


def _moved(run: Run, gained: int, room: dict[str, int]) -> Wish | None:
    """`--n-cpu-moe` would empty the first of several GPUs, since they share the layers by count."""
    if len(room) == 1:
        return overrides.host_layers(run, (run.placement.about_host_layers or 0) - gained)
    if gained == run.placement.about_host_layers:
        return Wish(drop=OVERRIDES)
    homes, blocks = overrides.homes(run), run.model.expert_blocks
    if not homes and blocks and len(blocks) == run.placement.about_host_layers:
        homes["CPU"] = list(blocks)
    if not homes:
        return overrides.LET_FIT_DECIDE if run.has_flag("--fit-target") else None
    for name, layers in room.items():
        homes[name] += homes["CPU"][:layers]
        del homes["CPU"][:layers]
    return overrides.placed(homes)


def _all_layers(run: Run, gained: int | None) -> tuple[Wish | None, str]:
    placement, blocks, wish = run.placement, run.model.expert_blocks, wishes.all_layers()
    now, overridden = placement.about_host_layers, run.overridden
    summary = f"puts the attention of {counted(placement.cpu_blocks or 0, 'more layer')} on the GPU"
    if now and gained == now:
        return wish + Wish(drop=OVERRIDES * overridden), "the whole model fits in VRAM"
    if now and gained is not None and len(run.gpus or ()) == 1:
        return wish + overrides.host_layers(run, _capped(run, now - gained)), summary
    if blocks and now == len(blocks) and overridden:
        return wish, summary
    if not run.producer.wrapper and (overridden or not run.model.has_experts):  # what else is on the host is unknown
        return None, summary
    return wish + overrides.all_on_host(run), summary + ", and all experts in host memory to make room"


def _smaller_margin(run: Run) -> Wish | None:
    spare = sum((gpu.free_mib or 0) - _FIT_MARGIN_MIB for gpu in run.gpus or ())
    useful = run.has_flag("--fit-target") and spare > max(run.placement.layer_mib or 0, _FIT_MARGIN_MIB)
    return Wish(("--fit-target", str(_FIT_MARGIN_MIB))) if useful else None


def gate_with_up(run: Run) -> Iterator[Action]:
    """ik_llama.cpp multiplies both in one node, so it then copies one of them for every token."""
    sides: dict[int, set[bool]] = defaultdict(set)
    for tensor in run.placement.tensors:
        if tensor.role in ("gate", "up"):
            sides[tensor.layer].add(tensor.on_host)
    apart = [layer for layer, found in sides.items() if len(found) > 1]
    if not apart:
        return
    fused = run.producer.name == IK and run.options.fused_moe is not False
    where = f"layer{'s' * (len(apart) > 1)} {listed(apart, 3)}"
    cost = "so one is copied for every token" if fused else "which costs a further trip between CPU and GPU"
    summary = f"gate and up of {where} lie apart, {cost}"
    wish = overrides.placed(overrides.homes(run))
    yield action(run, "join_gate_and_up", wish, "generation", summary, "derived" if fused else "suspected")
