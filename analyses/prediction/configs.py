"""A model under a producer's flags: one that was run, or one that is asked about."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from moetrace.analyses.prediction.costs.work import HostShare, Setup
from moetrace.analyses.prediction.shape import Shape
from moetrace.rules import offload
from moetrace.rules.flags import ALL_LAYERS, CpuMoe, Options
from moetrace.rules.flags.options import DEFAULT_BATCH
from moetrace.rules.flags.table import IK
from moetrace.rules.placement import block_of, expert_blocks, host_tensors

_EVERY_LAYER = 99  # what people type for it


@lru_cache(maxsize=256)
def _placed(shape: Shape, options: Options, producer: str | None, build: int | None) -> frozenset[str]:
    return host_tensors(list(shape.tensors), options, shape.n_layers or 0, producer, build)


@dataclass(frozen=True)
class Config:
    """`options` spell the placement, unless it is `hidden`. The run's host experts were `scale` times those they name.

    Where `fitted`, `--fit` chose the overrides, and it stands back as soon as a flag places anything. It `refits`
    when its own flags change.
    """

    shape: Shape
    options: Options
    producer: str | None = None
    build: int | None = None
    hidden: bool = False
    fitted: bool = False
    refits: bool = False
    scale: float = 1.0
    seen_pinned: bool | None = None

    def changed(self, changes: Options) -> "Config":
        if self.fitted and changes.overrides is None and ((changes.n_gpu_layers or 0) > 0 or changes.fit is False):
            changes = replace(changes, overrides=())
        new = replace(self, options=self.options | changes)
        if changes.overrides is not None:
            new = replace(new, hidden=False, fitted=False, scale=1.0)
        if (changes.fit_target and new.fitted) or (changes.fit and not (new.options.overrides or new.hidden)):
            new = replace(new, hidden=True, refits=True)
        if new._asks_for_pinning != self._asks_for_pinning:
            new = replace(new, seen_pinned=None)
        return new

    @cached_property
    def on_host(self) -> frozenset[str] | None:
        if self.hidden or not (self.shape.tensors and self.shape.n_layers):
            return None
        placing = Options(self.options.n_gpu_layers, self.options.overrides, devices=self.options.devices)
        return _placed(self.shape, placing, self.producer, self.build)

    @cached_property
    def host(self) -> HostShare:
        shape, on_host = self.shape, self.on_host
        if on_host is None:
            return self._counted()
        experts, total = on_host & shape.experts, (shape.expert_bytes or 1) / self.scale
        last = max(shape.expert_blocks, default=None)
        return HostShare(
            shape.bytes(experts) / total,
            shape.bytes(name for name in experts if block_of(name) != last) / total,
            shape.bytes(on_host & shape.others) / shape.other_bytes,
        )

    @property
    def host_layers(self) -> int:
        return len(expert_blocks(self.on_host or ()))

    @property
    def pinned(self) -> bool:
        return self._asks_for_pinning if self.seen_pinned is None else self.seen_pinned

    @property
    def min_batch(self) -> float:
        options = self.options
        if options.op_offload is False or offload.repack_stops_offload(options, self.producer, self.shape.expert_type):
            return math.inf
        producer = IK if options.cuda_params else self.producer
        return offload.offload_width(options, producer, self.build, 1, 1) or offload.DEFAULT_MIN_BATCH

    @cached_property
    def setup(self) -> Setup:
        options = self.options
        threads, batch_threads = (max(count or 0, 0) for count in (options.n_threads, options.n_threads_batch))
        batch = max(options.n_batch or DEFAULT_BATCH, options.ubatch())
        return Setup(self.host, options.ubatch(), batch, self.min_batch, self.pinned, threads, batch_threads or threads)

    @property
    def _asks_for_pinning(self) -> bool:
        return offload.pins_host_experts(self.options, self.producer, self.build)

    def _counted(self) -> HostShare:
        """Without the number of layers, a pattern is understood only if it takes all of them or none."""
        overrides, count = self.options.overrides or (), self.options.n_gpu_layers
        patterns = replace(self.options, overrides=tuple(one for one in overrides if not isinstance(one, CpuMoe)))
        names = [f"blk.{block}.ffn_{role}_exps.weight" for block in range(_EVERY_LAYER) for role in ("up", "down")]
        matched = len(host_tensors(names, replace(patterns, n_gpu_layers=ALL_LAYERS), _EVERY_LAYER)) / len(names)
        first = max((one.layers for one in overrides if isinstance(one, CpuMoe)), default=0)
        return HostShare(
            n_cpu_moe=ALL_LAYERS if matched == 1 or first >= _EVERY_LAYER else first,
            n_gpu_layers=count if count is not None and 0 <= count < _EVERY_LAYER else ALL_LAYERS,
            hidden=self.hidden or 0 < matched < 1,
        )
