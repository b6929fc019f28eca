"""The GPU memory of a configuration, summed over its GPUs. What a log printed is changed by what the flags change."""

import math
from dataclasses import dataclass, replace

from moetrace.analyses.prediction.baselines import Baseline
from moetrace.analyses.prediction.configs import Config
from moetrace.analyses.prediction.shape import MIB
from moetrace.rules import buffers
from moetrace.rules.flags.table import IK
from moetrace.rules.offload import offload_width
from moetrace.rules.placement import expert_role, gpu_blocks

ASSUMED_CONTEXT = 4096
_LARGEST_OVER_MEAN = 1.35  # `down` often has more bits
_USUAL_CELL_BYTES = 4096
_STEEPEST = 1.5


@dataclass(frozen=True)
class Memory:
    """MiB, or None. `estimated` names the parts that neither a log nor a header gives."""

    weights_mib: float | None = None
    context_mib: float | None = None
    compute_mib: float | None = None
    estimated: tuple[str, ...] = ()
    draft_mib: float = 0

    @property
    def total_mib(self) -> float | None:
        parts = self.weights_mib, self.context_mib, self.compute_mib
        return None if None in parts else sum(filter(None, parts)) + self.draft_mib


def memory_of(base: Baseline, config: Config) -> Memory:
    parts = {"weights": _weights(base, config), "context": _context(base, config), "compute": _compute(base, config)}
    if parts["weights"][0] is None:
        return Memory()
    estimated = tuple(name for name, (size, is_exact) in parts.items() if size is not None and not is_exact)
    weights, context, compute = (size for size, _ in parts.values())
    return Memory(weights, context, compute, estimated, base.draft_mib * (config.options.spec_type != "none"))


def growth_mib(base: Baseline, config: Config) -> float | None:
    """Where nothing sizes the KV cache, a generous usual size stands in, if the context's length is known."""
    totals = []
    for one in (base.config, config):
        memory = memory_of(base, one)
        if memory.context_mib is None and (one.options.n_ctx or _cache_blocks(base.config) == _cache_blocks(config)):
            memory = replace(memory, context_mib=len(_cache_blocks(one)) * _n_ctx(one) * _USUAL_CELL_BYTES / MIB)
        totals.append(memory.total_mib)
    before, after = totals
    return None if before is None or after is None else after - before


def limit_mib(base: Baseline) -> float | None:
    """What the run's buffers took and what they left free."""
    used, free = memory_of(base, base.config).total_mib, _logged(base, "free")
    return None if used is None or free is None else used + free


def _logged(base: Baseline, part: str) -> float | None:
    sizes = [getattr(gpu, f"{part}_mib") for gpu in base.gpus or ()]
    return float(sum(sizes)) if sizes and None not in sizes else None


def _weights(base: Baseline, config: Config) -> tuple[float | None, bool]:
    logged, shape = _logged(base, "weights"), config.shape
    if logged is not None and (config.on_host, config.host) == (base.config.on_host, base.config.host):
        return logged, True
    if config.on_host is None or not shape.sized:
        return None, False
    if shape.header or logged is None or base.config.on_host is None:
        return _placed_mib(config), bool(shape.header) and config.scale == 1
    return max(0.0, logged + _placed_mib(config) - _placed_mib(base.config)), False


def _placed_mib(config: Config) -> float:
    shape, on_host = config.shape, config.on_host or frozenset()
    beyond_named = shape.bytes(on_host & shape.experts) * (config.scale - 1)
    return (shape.bytes(shape.tensors.keys() - on_host) - beyond_named) / MIB


def _context(base: Baseline, config: Config) -> tuple[float | None, bool]:
    logged, old, new, header = _logged(base, "context"), base.config.options, config.options, config.shape.header
    before, after = _cache_blocks(base.config), _cache_blocks(config)
    if logged is not None and before:
        was = buffers.cache_bytes(old.type_k) + buffers.cache_bytes(old.type_v)
        now = buffers.cache_bytes(old.type_k and new.type_k) + buffers.cache_bytes(old.type_v and new.type_v)
        by_length = _n_ctx(config) / old.n_ctx if old.n_ctx else 1
        factor = now / was * by_length * len(after) / len(before)
        return logged * factor, factor == 1
    if header is None:
        return None, False
    return buffers.context_bytes(header, after, _n_ctx(config), new) / MIB, False


def _cache_blocks(config: Config) -> range:
    blocks, _ = gpu_blocks(config.options, config.shape.n_layers or 1, config.producer, config.build)
    return range(0) if config.options.kv_offload is False else blocks


def _n_ctx(config: Config) -> int:
    """`-c 0` is the model's own."""
    header, given = config.shape.header, config.options.n_ctx
    return given or (given == 0 and header and header.number("context_length")) or ASSUMED_CONTEXT


def _compute(base: Baseline, config: Config) -> tuple[float | None, bool]:
    """A buffer grows with the ubatch. The first GPU's also holds an uploaded tensor, and the last one's the logits."""
    old, per_token, logits = (
        base.config,
        _per_token(config),
        4 * ((config.shape.n_vocab or 0) + (config.shape.n_embd or 0)),
    )
    logged = [gpu.compute_mib * MIB for gpu in base.gpus or () if gpu.compute_mib is not None]
    before, after = old.options.ubatch(), config.options.ubatch()
    if not logged:
        if per_token is None:
            return None, False
        others = per_token * after * (len(base.gpus or [1]) - 1)
        return (others + max(per_token * after + _uploaded(config), logits * after)) / MIB, False
    was = _per_token(old)
    total = _uploaded(config) - _uploaded(old)
    has_logits = logged[-1] >= 0.95 * logits * before
    for index, size in enumerate(logged):
        growing = max(size - (_uploaded(old) if index == 0 else 0), size / 4) / before
        if was and old.options.flash_attn is not False:
            growing = min(growing, max(_STEEPEST * was, logits * has_logits))
        by_context = (per_token - was) if per_token and was else 0
        total += size + max(growing + by_context, growing / 8) * after - growing * before
    return max(total, 0) / MIB, math.isclose(total, sum(logged))


def _per_token(config: Config) -> float | None:
    shape = config.shape
    if not (shape.n_embd and shape.top_k):
        return None
    heads = shape.header.number("attention.head_count") if shape.header else None
    sizes = shape.n_embd, shape.top_k, shape.n_ff_exp or 0, heads, _n_ctx(config)
    return buffers.compute_bytes_per_token(*sizes, config.options, fused=config.producer == IK)


def _uploaded(config: Config) -> float:
    """What uploads add: the largest tensor, or gate and up together beside half of the other buffers."""
    shape, options = config.shape, config.options
    width = offload_width(options, config.producer, config.build, shape.n_experts, shape.top_k) or 0
    if not shape.sized or max(width, config.min_batch) > options.ubatch():
        return 0
    sent = (config.on_host or frozenset()) & shape.experts
    largest = dict.fromkeys(("gate", "up", "down", "gate_up"), 0.0)
    for name in sent:
        role = expert_role(name) or "down"
        largest[role] = max(largest[role], shape.tensors[name])
    pair = largest["gate"] + largest["up"] - (_per_token(config) or 0) * options.ubatch() / 2
    return max(max(largest.values()) * (1 if shape.header else _LARGEST_OVER_MEAN), pair)
