"""Where a run's experts lie, and in which kind of host memory."""

from dataclasses import dataclass
from typing import Literal

import polars as pl

from moetrace.analyses.run.clues import CACHE_BUFFER, Clues
from moetrace.analyses.run.gpus import is_repacked, on_host
from moetrace.analyses.run.host_experts import Count, ExpertTensor, count_host_experts
from moetrace.analyses.run.load import total
from moetrace.analyses.verdicts import Basis, Evidence

Memory = Literal["pinned", "mapped", "pageable", "repacked", "cache"]

_LARGEST_EMBEDDINGS_MIB = 4096
_MEMORY_BY_BUFFER: dict[str, Memory] = {"_Host": "pinned", "_Mapped": "mapped", CACHE_BUFFER: "cache"}


@dataclass(frozen=True)
class Placement:
    """None is unknown. `host_layers` is exact; `about_host_layers` is the same, or else an estimate from sizes.

    `host_mib` is the experts in host memory and `layer_mib` one block's, both estimates unless their sizes are printed.
    `cpu_blocks` counts the blocks that `-ngl` left on the CPU whole. `tensors` is empty where only a count is known.
    """

    some_on_host: bool | None = None
    host_layers: int | None = None
    about_host_layers: int | None = None
    host_mib: float | None = None
    layer_mib: float | None = None
    cpu_blocks: int | None = None
    trips: float | None = None  # from a GPU to the CPU and back, for one token
    tensors: tuple[ExpertTensor, ...] = ()
    memory: Memory | None = None
    memory_evidence: tuple[Evidence, ...] = ()
    basis: Basis = "derived"
    evidence: tuple[Evidence, ...] = ()


def read_placement(clues: Clues) -> Placement:
    if clues.model.dense:
        return Placement(cpu_blocks=None if clues.cpu_blocks is None else len(clues.cpu_blocks), trips=clues.trips)
    count, by_size, blocks = count_host_experts(clues), clues.layers_by_size, clues.model.expert_blocks
    about = (
        count.layers if count else min(round(by_size), len(blocks)) if by_size and by_size > 0.5 and blocks else None
    )
    about = about if count else about or clues.layers_by_splits
    signs = _signs_of_host_experts(clues)
    some = bool(count.layers) if count else True if about or signs or clues.asks_for_host_experts else None
    host_mib = _host_mib(clues, count) if some else None if some is None else 0.0
    memory, memory_evidence = _memory(clues, count, host_mib) if some else (None, ())
    return Placement(
        some_on_host=some,
        host_layers=count.layers if count else None,
        about_host_layers=about,
        host_mib=host_mib,
        layer_mib=_layer_mib(clues, count, host_mib),
        cpu_blocks=_cpu_blocks(clues),
        trips=clues.trips,
        tensors=count.tensors if count else (),
        memory=memory,
        memory_evidence=memory_evidence,
        basis=count.basis if count else "derived",
        evidence=count.evidence if count else signs or clues.lines.at("weights"),
    )


def _signs_of_host_experts(clues: Clues) -> tuple[Evidence, ...]:
    """The warning on mmap does not name the tensors, but experts are what people move."""
    moved = (line for line in clues.lines("override", "moved") if "_exps" in line.name and on_host(line.text))
    return next((line.at for line in moved), clues.lines.at("mmap_warning") or _large_host_share(clues))


def _large_host_share(clues: Clues) -> tuple[Evidence, ...]:
    """For a memory breakdown that was pasted alone."""
    host = clues.lines.first("host_memory")
    alone = clues.lines("memory") and not clues.lines("weights", "load", "fit_start")
    return host.at if host and alone and (host.value or 0) > _LARGEST_EMBEDDINGS_MIB else ()


def _cpu_blocks(clues: Clues) -> int | None:
    if clues.cpu_blocks is not None:
        return len(clues.cpu_blocks)
    probed = clues.frames.probe_matmuls.filter("main")
    return probed.filter("block_in_host")["layer"].n_unique() if probed.height else None


def _host_mib(clues: Clues, count: Count | None) -> float | None:
    sizes = [tensor.mib for tensor in count.tensors if tensor.on_host] if count else []
    if sizes and None not in sizes:
        return sum(filter(None, sizes))
    layer, logged = clues.model.layer_experts_mib, clues.host_mib
    if not clues.model.size_mib and any("_Mapped" in line.name for line in clues.lines("weights")):
        return None
    whole_blocks = clues.cpu_blocks or clues.gpus == ()  # they bring their attention along
    if count and layer and (logged is None or whole_blocks):
        return min(count.layers * layer, logged or float("inf"))
    return logged


def _layer_mib(clues: Clues, count: Count | None, host_mib: float | None) -> float | None:
    estimate = clues.model.layer_experts_mib
    if not (count and count.layers and host_mib):
        return estimate
    measured = host_mib / count.layers
    return measured if estimate is None or 0.9 * estimate <= measured <= 1.25 * estimate else estimate


def _memory(clues: Clues, count: Count | None, host_mib: float | None) -> tuple[Memory | None, tuple[Evidence, ...]]:
    """The largest host buffer decides: an override line is printed before mmap takes its buffer's place."""
    lines = clues.lines
    buffers = [line for line in lines("weights") if on_host(line.name)]
    sizes = {_kind(line.name): total(other for other in buffers if other.name == line.name) for line in buffers}
    kind: Memory | None = max(sizes, key=lambda kind: sizes[kind]) if clues.host_mib is not None and sizes else None
    if kind == "mapped":  # it spans more than it holds
        beside: list[Memory] = [
            other for other in sizes if other != kind and sizes[other] > (host_mib or sizes[kind]) / 2
        ]
        kind = beside[0] if beside else kind
    if kind:
        return kind, next(line.at for line in buffers if _kind(line.name) == kind)
    held = [tensor.buffer or "" for tensor in count.tensors if tensor.on_host] if count else []
    if count and held and clues.frames.probe_matmuls.height:
        return _kind(max(held, key=held.count)), count.evidence
    if lines("mmap_warning"):
        return "mapped", lines.at("mmap_warning")
    uploads = clues.frames.passes.select(pl.sum("upload_bytes"), pl.sum("pageable_bytes")).row(0)
    if uploads[0] and clues.frames.copies.height:
        at = tuple(map(Evidence, clues.frames.sources.filter(kind="trace")["file"]))
        return "pageable" if uploads[1] > uploads[0] / 2 else "pinned", at
    return ("pageable", lines.at("pin_failed")) if lines("pin_failed") and buffers else (None, ())


def _kind(buffer: str) -> Memory:
    otherwise: Memory = "repacked" if is_repacked(buffer) else "pageable"
    return next((kind for sign, kind in _MEMORY_BY_BUFFER.items() if sign in buffer), otherwise)
