"""What to do with the VRAM that is left, and with layers that `-ngl` left on the CPU."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

from moetrace.analyses.advice.actions import action
from moetrace.analyses.run import Run
from moetrace.analyses.run.gpus import on_host
from moetrace.analyses.run.load import total
from moetrace.analyses.verdicts import Action, Verdict
from moetrace.analyses.wording import counted, listed, size
from moetrace.rules.flags import wishes
from moetrace.rules.flags.table import IK
from moetrace.rules.flags.wishes import Wish

MARGIN_MIB = 512
_CODE = "more_experts_on_gpu"
_FIT_MARGIN_MIB = 1024
_OVERRIDES = ("--override-tensor", "--cpu-moe", "--n-cpu-moe")


def host_layers(run: Run, count: int) -> Wish:
    """llama.cpp counts from block 0, dense blocks included. Recent ik_llama.cpp counts blocks with experts."""
    blocks, name = run.model.expert_blocks, run.producer.name
    if count and blocks and not (name == IK and run.has_flag("--n-cpu-moe")):
        count = blocks[count - 1] + 1
    if count and name == IK and blocks and (blocks.start or len(run.gpus or ()) > 1):
        return _placed(run, {"CPU": blocks[:count]})
    return wishes.host_layers(count, name, run.oldest_build)


def all_fit(run: Run) -> bool:
    count = run.placement.about_host_layers
    return bool(count) and _gain_in_layers(run, 0) == count


def more_experts(run: Run, experts: Verdict, reserved_mib: float) -> Iterator[Action]:
    """`reserved_mib` is what a larger batch would take."""
    placement, causes = run.placement, {blocker.code for blocker in experts.blockers}
    now = placement.about_host_layers
    gained = now if all_fit(run) else _gain_in_layers(run, reserved_mib)
    if "fit" in causes:
        yield from _smaller_margin(run)
    elif "gpu_layers" in causes:
        yield _all_layers(run, gained)
    elif now and gained and gained > 0 and (wish := _moved(run, gained)):
        guessed = any(gpu.guessed for gpu in run.gpus or ())
        summary = "all experts fit in VRAM" if gained == now else f"{counted(gained, 'more layer')} should fit"
        summary += (
            " beside the larger batch" * bool(reserved_mib and gained < now) + ", going by the card's name" * guessed
        )
        yield action(run, _CODE, wish, "generation", summary, "suspected" if guessed else "derived")


def _room(run: Run, reserved_mib: float) -> dict[str, float] | None:
    """Uploads and their buffers go to the first GPU, but every GPU's compute buffer grows with the batch."""
    gpus = run.gpus or ()
    if not gpus or any(gpu.free_mib is None for gpu in gpus):
        return None
    return {
        gpu.name: (gpu.free_mib or 0) - MARGIN_MIB - (reserved_mib + _rest_of_cpu_blocks(run)) / len(gpus)
        for gpu in gpus
    }


def _rest_of_cpu_blocks(run: Run) -> float:
    """The weights beside the experts, and the KV cache, of the blocks that `-ngl` left on the CPU."""
    model, placement = run.model, run.placement
    if not (placement.cpu_blocks and model.size_mib and model.expert_blocks and placement.layer_mib):
        return 0
    others = max(model.size_mib - placement.layer_mib * len(model.expert_blocks), 0.03 * model.size_mib)
    cache = total(line for line in run.load.lines("buffer") if on_host(line.name) and line.text in ("KV", "RS"))
    return others * placement.cpu_blocks / model.expert_blocks.stop + cache


def _gain_in_layers(run: Run, reserved_mib: float) -> int | None:
    """Negative where experts must leave the GPU to make room for the rest."""
    room, placement = _room(run, reserved_mib), run.placement
    if room is None or not (placement.layer_mib and placement.about_host_layers and placement.host_mib):
        return None
    if len(room) == 1 and sum(room.values()) >= placement.host_mib:
        return placement.about_host_layers
    fitting = sum(
        int(max(mib, -_rest_of_cpu_blocks(run)) // placement.layer_mib)
        if placement.cpu_blocks
        else max(0, int(mib // placement.layer_mib))
        for mib in room.values()
    )
    if fitting >= placement.about_host_layers:
        return placement.about_host_layers
    partly_there = round(placement.about_host_layers - placement.host_mib / placement.layer_mib)
    return None if partly_there > max(1, 0.15 * placement.about_host_layers) else fitting


def _moved(run: Run, gained: int) -> Wish | None:
    """`--n-cpu-moe` would empty the first of several GPUs, since they share the layers by count."""
    placement, now = run.placement, run.placement.about_host_layers or 0
    if len(run.gpus or ()) == 1:
        return host_layers(run, now - gained)
    if run.has_flag("--fit-target"):
        return Wish(("--fit", "on"), drop=("--gpu-layers", *_OVERRIDES, "--tensor-split"))
    if not (placement.tensors and placement.layer_mib):
        return None
    homes = _homes(run)
    for name, mib in sorted((_room(run, 0) or {}).items()):
        count = min(gained, max(0, int(mib // placement.layer_mib)), -(-gained * 1 // 1))
        homes[name] += homes["CPU"][:count]
        homes["CPU"] = homes["CPU"][count:]
        gained -= count
    return _placed(run, homes)


def _homes(run: Run) -> dict[str, list[int]]:
    """The blocks whose experts an override places, by buffer. One with any on the host counts as the host's."""
    homes: dict[str, list[int]] = defaultdict(list)
    for block, group in groupby(run.placement.tensors, lambda tensor: tensor.layer):
        tensors = list(group)
        if home := "CPU" if any(tensor.on_host for tensor in tensors) else tensors[0].buffer:
            homes[home].append(block)
    return homes


def _placed(run: Run, homes: Mapping[str, Iterable[int]]) -> Wish:
    rules = (
        rf"blk\.({pattern})\.ffn_.*_exps={home}" for home, blocks in homes.items() if (pattern := _numbers(blocks))
    )
    return Wish(("-ot", ",".join(sorted(rules, key=lambda rule: rule.endswith("CPU")))), drop=_OVERRIDES[1:])


def _numbers(blocks: Iterable[int]) -> str:
    """`[3-9]|[1-2][0-9]|30` for 3 to 30."""
    parts = []
    for tens, group in groupby(sorted(blocks), lambda block: block // 10):
        ones = "".join(str(block % 10) for block in group)
        span = f"{ones[0]}-{ones[-1]}" if len(ones) > 2 and ones in "0123456789" else ones
        parts.append((tens, f"[{span}]" if len(ones) > 1 else ones))
    merged = []
    for (ones, _), same in groupby(parts, lambda part: (part[1], part[0] if not 0 < part[0] < 10 else None)):
        heads = "".join(str(tens or "") for tens, _ in same)
        merged.append((f"[{heads}]" if len(heads) > 1 and _ is None else heads) + ones)
    return "|".join(merged)


def _all_layers(run: Run, gained: int | None) -> Action:
    placement, blocks = run.placement, run.model.expert_blocks
    now, wish = placement.about_host_layers, wishes.all_layers()
    summary = f"attention of {counted(placement.cpu_blocks or 0, 'more layer')} on the GPU"
    if not run.takes_flags:
        return Action(
            _CODE, phase="generation", summary="Shorten the context, or use a smaller file, so that more layers fit"
        )
    if gained is not None and gained == now:
        wish, summary = (
            wish + Wish(drop=_OVERRIDES * bool(run.load.lines("override", "mmap_warning"))),
            "the whole model fits in VRAM",
        )
    elif blocks and now and gained is not None and len(run.gpus or ()) == 1:
        wish += host_layers(run, min(len(blocks), now - gained))
    elif not (blocks and now == len(blocks) and run.load.lines("override", "mmap_warning")):
        wish += Wish(("--cpu-moe",) if run.has_flag("--cpu-moe") else ("-ot", "exps=CPU"))
        summary += ", and all experts in host memory to make room"
    return action(run, _CODE, wish, "generation", summary)


def _smaller_margin(run: Run) -> Iterator[Action]:
    free = sum(gpu.free_mib or 0 for gpu in run.gpus or ())
    spare = free - _FIT_MARGIN_MIB * len(run.gpus or ())
    if run.has_flag("--fit-target") and spare > max(run.placement.layer_mib or 0, MARGIN_MIB):
        summary = "all experts fit in VRAM" if all_fit(run) else f"uses {size(spare)} that the margin leaves free"
        yield action(run, _CODE, Wish(("--fit-target", str(_FIT_MARGIN_MIB))), "generation", summary)


def gate_with_up(run: Run) -> Iterator[Action]:
    """ik_llama.cpp multiplies both in one node, so it then uploads or downloads one of them for every token."""
    sides: dict[int, set[bool]] = defaultdict(set)
    for tensor in run.placement.tensors:
        if tensor.role in ("gate", "up"):
            sides[tensor.layer].add(tensor.on_host)
    if apart := [layer for layer, found in sides.items() if len(found) > 1]:
        fused = run.producer.name == IK and run.options.fused_moe is not False
        cost = "one is copied for every token" if fused else "which costs extra trips between CPU and GPU"
        summary = (
            f"layer{'s' * (len(apart) > 1)} {listed(apart)}: gate and up are on different sides, {'so ' * fused}{cost}"
        )
        yield action(
            run,
            "join_gate_and_up",
            _placed(run, _homes(run)),
            "generation",
            summary,
            "derived" if fused else "suspected",
        )
