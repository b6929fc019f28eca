"""The GPUs of a run, and what fills their memory."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from moetrace.analyses.frames import Frames
from moetrace.analyses.run.load import Line, Lines, Load, total
from moetrace.analyses.verdicts import Evidence
from moetrace.rules.gpu_memory import DRIVER_MIB, usual_mib

_HOST_BUFFER = re.compile(r"CPU|AMX|BLAS|KleidiAI|.*_Host|.*(?:MoE|Cache)", re.IGNORECASE)
_REPACKED_BUFFER = re.compile(r"REPACK|AARCH64|AMX|KleidiAI", re.IGNORECASE)
_BUILT_IN = re.compile(
    r"Metal|MTL|GB10|Orin|Iris|UHD|Radeon.* [0-9]{3,4}[MS] Graphics"
    r"|Radeon.* [0-9]{3}M\b|RENOIR|REMBRANDT|PHOENIX|GFX115"
)
_SPREAD_BUFFER = re.compile(r".*_Split|Meta(?!l)")  # one size for several GPUs


@dataclass(frozen=True)
class Gpu:
    """`name` is as `-ot` spells it. `free_mib` is what the load left, or lacked; from the card's name if `guessed`."""

    name: str
    description: str | None
    total_mib: float | None
    weights_mib: float | None
    context_mib: float | None
    compute_mib: float | None
    free_mib: float | None
    guessed: bool = False
    excess_mib: float = 0  # by which its buffers exceed what was free
    evidence: tuple[Evidence, ...] = ()

    @property
    def shares_ram(self) -> bool:
        return bool(_BUILT_IN.search(f"{self.name} {self.description}"))


def on_host(buffer: str) -> bool:
    return bool(_HOST_BUFFER.match(buffer))


def is_repacked(buffer: str) -> bool:
    return bool(_REPACKED_BUFFER.search(buffer))


def read_gpus(frames: Frames, load: Load, cache_mib: Mapping[str, float]) -> tuple[Gpu, ...] | None:
    """Those that the model uses, or else those that the process saw. None where the input does not tell."""
    lines = load.lines
    if frames.probe_devices.height and not lines("weights"):
        return _probed(frames)
    prefix = "ROCm" if frames.devices["gfx"].count() else "CUDA"
    traced = frames.devices.drop_nulls("name").unique("device", maintain_order=True)
    named = (
        [_device(line.name) for line in lines("gpu_used", "weights", "buffer") if not _SPREAD_BUFFER.match(line.name)],
        [line.name for line in lines("gpu_listed", "memory")],
        [f"{prefix}{line.name}" for line in lines("gpu")],
        [f"{prefix}{number}" for number in frames.kernels["device"].unique().sort()],
    )
    names = next((found for source in named if (found := sorted({n for n in source if not on_host(n)}))), [])
    if _has_no_gpu(lines) and not any(not on_host(name) for name in named[0]):
        return ()
    banner = {f"{prefix}{number}": name for number, name in traced.select("device", "name").rows()}
    return tuple(_gpu(name, load, prefix, banner.get(name), cache_mib.get(name, 0)) for name in names) or None


def _probed(frames: Frames) -> tuple[Gpu, ...]:
    rows = frames.probe_devices.filter(~pl.col("on_cpu")).unique("backend", keep="last", maintain_order=True)
    columns = ("backend", "description", pl.col("total_bytes", "free_bytes") / 2**20, "file", "line")
    return tuple(
        Gpu(name, description, total_mib, None, None, None, free_mib, evidence=(Evidence(*place),))
        for name, description, total_mib, free_mib, *place in rows.select(*columns).rows()
    )


def _has_no_gpu(lines: Lines) -> bool:
    """CUDA can fail to start beside a backend that works."""
    if any(not on_host(line.name) for line in lines("gpu_listed", "gpu")):
        return False
    whole_load_on_host = lines("load") and lines("weights") and lines("splits")
    return bool(lines("no_gpu", "gpu_listed") or whole_load_on_host)


def _device(buffer: str) -> str:
    return buffer if on_host(buffer) else re.sub(r"_(Mapped|Private)$", "", buffer)


def _gpu(name: str, load: Load, prefix: str, traced_name: str | None, cache_mib: float) -> Gpu:
    def own(lines: Lines, *kinds: str) -> list[Line]:
        return [line for line in lines(*kinds) if name in (_device(line.name), prefix + line.name)]

    lines = load.lines
    weights, buffers, splits = own(lines, "weights"), own(lines, "buffer"), lines.first("splits")
    described = own(lines, "gpu_listed", "gpu_used", "gpu", "memory")
    description = next((line.text for line in described if line.text), traced_name)
    capacity = next((line.of for line in described if line.of), None)
    context = total(line for line in buffers if line.text in ("KV", "RS"))
    compute = max((line.value or 0 for line in buffers if line.text == "compute"), default=None)
    before = own(lines, "gpu_used", "gpu_listed")
    at_exit = [line for line in own(lines, "memory") if splits and (line.file, line.line) > (splits.file, splits.line)]
    room = before[0].value if before else capacity or usual_mib(description)
    spread = any(_SPREAD_BUFFER.match(line.name) for line in lines("weights", "buffer"))
    mapped = total(line for line in weights if line.name.endswith("_Mapped"))  # it spans the host's tensors too
    spread |= 0 < mapped < 10 * total(line for line in lines("weights") if on_host(line.name))
    left = None
    if room and (weights or buffers) and (splits or lines("lacks")) and not spread:
        drafted = total(own(load.draft, "weights", "buffer"))
        left = room - total(weights) - context - (compute or 0) - drafted - cache_mib
    free = at_exit[-1].value if at_exit else None if left is None else left - DRIVER_MIB
    return Gpu(
        name,
        description,
        capacity,
        total(weights) if lines("weights") and not spread else None,
        context if buffers else None,
        compute,
        free,
        guessed=free is not None and not (at_exit or before),
        excess_mib=max(0, -left) if left and (before or capacity) else 0,
        evidence=next((line.at for line in (*at_exit[-1:], *before, *described)), ()),
    )
