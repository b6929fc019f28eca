"""When a producer uploads host experts and multiplies them on a GPU, and from which kind of memory."""

from moetrace.rules.flags import Options
from moetrace.rules.flags.table import IK

DEFAULT_MIN_BATCH = 32
_ONLY_USED_EXPERTS_SINCE = 6220
_PINNED_OVERRIDES_SINCE = 6049
_IK_ONLY_USED_EXPERTS_SINCE = 3917
_IK_PER_EXPERT_RULE_SINCE = 3745
_IK_PINS_OVERRIDES_SINCE = 4357
# ik's CUDA backend takes these interleaved types, and `-rtr` makes them of the types without the suffix.
_IK_CUDA_INTERLEAVED = frozenset(
    f"{name}_r4" for name in ("iq2_k", "iq3_k", "iq4_k", "iq5_k", "iq4_ks", "iq5_ks", "iq1_s", "iq1_m")
)


def offload_width(
    options: Options,
    producer: str | None = None,
    build: int | None = None,
    n_experts: int | None = None,
    top_k: int | None = None,
) -> int | None:
    """The narrowest pass that is offloaded, if offload is on. None where ik's rule needs the model's shape.

    llama.cpp asks for 32 tokens. ik asks for 32 tokens for each expert: 512 with 8 of 128.
    """
    if producer != IK:
        return DEFAULT_MIN_BATCH if options.offload_min_batch is None else max(1, options.offload_min_batch)
    batch = max(1, int((options.cuda_params or {}).get("offload-batch-size", DEFAULT_MIN_BATCH)))
    if build is not None and build < _IK_PER_EXPERT_RULE_SINCE:
        return batch
    return max(batch, -(-batch * n_experts // top_k)) if n_experts and top_k else None


def repack_stops_offload(options: Options, producer: str | None, weight_type: str | None = None) -> bool:
    """Whether ik keeps host experts of this type on the CPU at any width, silently."""
    name = (weight_type or "").lower()
    if producer != IK or name in _IK_CUDA_INTERLEAVED or f"{name}_r4" in _IK_CUDA_INTERLEAVED:
        return False
    return name.endswith(("_r4", "_r8", "_r16")) or (bool(options.run_time_repack) and not name.endswith("_kt"))


def pins_host_experts(options: Options, producer: str | None = None, build: int | None = None) -> bool:
    """Whether experts that an override sends to the CPU land in pinned memory, provided that pinning succeeds."""
    if options.no_pinned or options.no_host:
        return False
    if producer == IK:
        return build is None or build >= _IK_PINS_OVERRIDES_SINCE
    return not options.mapped(producer, build) and (build is None or build >= _PINNED_OVERRIDES_SINCE)


def uploads_only_used_experts(options: Options, producer: str | None = None, build: int | None = None) -> bool:
    since = _IK_ONLY_USED_EXPERTS_SINCE if producer == IK else _ONLY_USED_EXPERTS_SINCE
    return options.only_active_experts is not False and (build is None or build >= since)
