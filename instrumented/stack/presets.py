"""The expert shapes of some public models."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "qwen3-30b-a3b": {"n_experts": 128, "top_k": 8, "n_embd": 2048, "n_ff": 768, "types": ("q4_K/q6_K", "q4_K")},
    "mixtral-8x7b": {"n_experts": 8, "top_k": 2, "n_embd": 4096, "n_ff": 14336, "types": ("q4_K/q6_K", "q4_K")},
    "deepseek-v2-lite": {"n_experts": 64, "top_k": 6, "n_embd": 2048, "n_ff": 1408, "types": ("q4_K/q8_0",)},
    "gpt-oss-20b": {"n_experts": 32, "top_k": 4, "n_embd": 2880, "n_ff": 2880, "types": ("mxfp4",)},
    "tiny": {"n_experts": 32, "top_k": 4, "n_embd": 512, "n_ff": 256, "types": ("q4_K",), "layers": 2},
}
