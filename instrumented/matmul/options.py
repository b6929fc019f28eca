"""What a user may choose: the policy, a path to force, and each optimisation."""

from dataclasses import dataclass, field, fields
from typing import Any

from moetrace.rules.cuda.ladder import PATHS, VARIANTS
from moetrace.rules.errors import MoetraceError

POLICIES = ("fork", "tuned")
MAX_SHARDS = 64


def _option(default: Any, meaning: str, choices: tuple[object, ...] | range = (False, True)) -> Any:
    return field(default=default, metadata={"meaning": meaning, "choices": choices})


@dataclass(frozen=True, kw_only=True)
class Options:
    """None leaves a choice to the policy."""

    policy: str = _option("fork", "choose paths as the fork does (default), or for speed", POLICIES)
    path: str | None = _option(None, "force this path", PATHS)
    variant: str | None = _option(None, "force this MMVQ variant", VARIANTS)
    mmvf: bool = _option(False, "float experts take mmvf up to width 8, as on AMD")
    overlap: bool | None = _option(None, "launch each kernel while the one before it runs (compute capability 9.0)")
    stream_k: bool | None = _option(None, "MMQ: stream-k and its fixup, in place of plain tiling")
    cp_async: bool = _option(True, "load tiles with cp.async, not through registers")
    skip_empty_tiles: bool = _option(True, "MMQ: leave out tiles without a token")
    skip_empty_shards: bool = _option(True, "MMQ: leave out shards without a token")
    shards: int = _option(1, "MMQ: tensor split into this many shards of experts", range(1, MAX_SHARDS + 1))
    all_warps: bool = _option(True, "MMF: all warps look for an expert's slots, with coalesced reads")
    fixed_top_k: bool = _option(True, "MMF: the number of used experts is a compile-time constant")
    unroll: int | None = _option(None, "MMF: steps of 32 weights that are loaded ahead", (1, 2, 4, 8))
    shared_tiles: bool | None = _option(None, "MMF: shared-memory tiles, with several blocks across the tokens")
    wgmma: bool | None = _option(None, "MMQ, tiled MMF: Hopper's wgmma, with warps that only load")
    bulk_copies: bool | None = _option(None, "MMVQ, wgmma: load quantized weights by bulk copies (capability 9.0)")
    prefetch: bool | None = _option(None, "with overlap: prefetch weights while the kernel before still runs")

    def __post_init__(self) -> None:
        for option in fields(self):
            value, choices = getattr(self, option.name), option.metadata["choices"]
            if value is not option.default and (value not in choices or isinstance(value, float)):
                allowed = f"1 to {choices[-1]}" if isinstance(choices, range) else ", ".join(map(str, choices))
                raise MoetraceError(f"{option.name} cannot be {value!r}; it can be {allowed}")
        if self.wgmma and self.stream_k:
            raise MoetraceError("the wgmma kernel has no stream-k; choose one of them")
        if self.variant and self.path not in (None, "mmvq"):
            raise MoetraceError(f"variant {self.variant} belongs to mmvq, not to {self.path}")
