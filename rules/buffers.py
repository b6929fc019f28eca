"""Estimates of the buffers that llama.cpp allocates beside the weights."""

from collections.abc import Iterable

from moetrace.rules.flags import Options
from moetrace.rules.ggml_types import TYPES
from moetrace.rules.model_header import ModelHeader

_FLOAT = 4
_USUAL_HEADS = 32
# One block in so many sees the whole context. Newer files say which.
_FULL_ATTENTION_EVERY = {"gpt-oss": 2, "gemma3": 6, "gemma4": 6, "exaone-moe": 4, "afmoe": 4}


def cache_bytes(type_name: str | None) -> float:
    """Of one value in the KV cache."""
    kind = TYPES.get(type_name or "f16", TYPES["q8_0"])
    return kind.block_bytes / kind.block_size


def context_bytes(header: ModelHeader, blocks: Iterable[int], n_ctx: int, options: Options) -> float:
    """The KV cache of these blocks, and the state of the recurrent ones."""
    window = header.number("attention.sliding_window")
    total = 0.0
    for block in blocks:
        if f"blk.{block}.ssm_conv1d.weight" in header.tensors:
            state = (header.number("ssm.state_size") or 0) * (header.number("ssm.inner_size") or 0)
            total += _FLOAT * state * max(options.n_parallel or 1, 1)
        elif window and not options.swa_full and _slides(header, block):
            cells = -(-(window + options.ubatch()) // 256) * 256
            total += min(n_ctx, cells) * _cell_bytes(header, block, options, "_swa")
        else:
            total += n_ctx * _cell_bytes(header, block, options)
    return total


def compute_bytes_per_token(
    n_embd: int, top_k: int, n_ff_exp: int, n_head: int | None, n_ctx: int, options: Options, fused: bool
) -> float:
    """The experts' outputs before and after weighting, their hidden layer, the mask, and unfused attention's scores."""
    experts = _FLOAT * (((1 if fused else 2) * top_k + 1) * n_embd + top_k * n_ff_exp)
    scores = _FLOAT * (n_head or _USUAL_HEADS) * n_ctx if options.flash_attn is False else 0
    return experts + 2 * n_ctx + scores


def _slides(header: ModelHeader, block: int) -> bool:
    if isinstance(header.metadata.get(f"{header.architecture}.attention.sliding_window_pattern"), list):
        return bool(header.number("attention.sliding_window_pattern", block))
    every = header.number("attention.sliding_window_pattern") or _FULL_ATTENTION_EVERY.get(header.architecture, 1)
    return (block + 1) % every != 0


def _cell_bytes(header: ModelHeader, block: int, options: Options, suffix: str = "") -> float:
    """Latent attention keeps one compressed key and no value."""
    if latent := header.number("attention.kv_lora_rank"):
        return (latent + (header.number("rope.dimension_count") or 0)) * cache_bytes(options.type_k)
    heads, kv_heads = header.number("attention.head_count") or 1, header.number("attention.head_count_kv", block)
    usual = (header.number("embedding_length") or 0) // heads
    key, value = (
        header.number(f"attention.{part}_length{suffix}") or header.number(f"attention.{part}_length") or usual
        for part in ("key", "value")
    )
    per_head = key * cache_bytes(options.type_k) + value * cache_bytes(options.type_v)
    return per_head * (heads if kv_heads is None else kv_heads)
