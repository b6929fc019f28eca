"""What llama-bench's `model` and `backend` columns say about the rules that apply."""

import re

# Architectures and size labels that imply experts. No name proves a model dense: Mixtral has printed as "llama 7B".
_MOE_NAME = re.compile(
    r"(?i)moe|\dx\d+b|[.\s-]a\d+(\.\d+)?b\b|\bx?\d+e\b|mixtral|gpt-oss|deepseek[2-9]|llama4|dbrx|arctic|grok|dots1"
    r"|qwen3next|minimax|kimi|step35|smallthinker"
)
_OTHER_BACKENDS = re.compile(r"(?i)vulkan|metal|mtl|sycl|opencl|cann|webgpu|kompute|cpu|blas")
_CUDA_BACKENDS = re.compile(r"(?i)cuda|rocm|hip|musa")
_WEIGHT_TYPE = re.compile(r"(?i)\b(?:(q[2-6])_k(?:_[a-z]+)?|(q[458]_[01]|b?f16|f32|mxfp4|iq4_(?:nl|xs)))\b")


def names_moe_model(model: str | None) -> bool:
    return bool(model and _MOE_NAME.search(model))


def runs_cuda_code(backend: str | None) -> bool | None:
    """HIP and MUSA builds compile ggml's CUDA sources. None where the table does not say."""
    if backend and _CUDA_BACKENDS.search(backend):
        return True
    return False if backend and _OTHER_BACKENDS.search(backend) else None


def main_weight_type(model: str | None) -> str | None:
    """The type that most weights of `qwen3moe 30B Q4_K - Medium` have."""
    match = _WEIGHT_TYPE.search(model or "")
    if match is None:
        return None
    return f"{match[1].lower()}_K" if match[1] else match[2].lower()
