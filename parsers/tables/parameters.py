"""The settings of a benchmark row, under llama-bench's field names and without what could identify a machine."""

import re
from collections.abc import Mapping

# The short titles of llama-bench's Markdown, and the long ones of compare-llama-bench.
_ALIASES = {
    "model_type": "model",
    "backends": "backend",
    "gpu_info": "gpu",
    "cpu_info": "cpu",
    "file": "model_filename",
    "ngl": "n_gpu_layers",
    "gpu_layers": "n_gpu_layers",
    "threads": "n_threads",
    "batch_size": "n_batch",
    "microbatch_size": "n_ubatch",
    "ubatch": "n_ubatch",
    "ub": "n_ubatch",
    "sm": "split_mode",
    "nkvo": "no_kv_offload",
    "fa": "flash_attn",
    "flashattention": "flash_attn",
    "dev": "devices",
    "ts": "tensor_split",
    "ot": "tensor_buft_overrides",
    "override_tensor": "tensor_buft_overrides",
    "tensor_overrides": "tensor_buft_overrides",
    "lm": "load_mode",
    "mmap": "use_mmap",
    "dio": "use_direct_io",
    "embd": "embeddings",
    "nopo": "no_op_offload",
    "noh": "no_host",
    "fitt": "fit_target",
    "fitc": "fit_min_ctx",
    "ncmoe": "n_cpu_moe",
    "k_type": "type_k",
    "v_type": "type_v",
    "tk/s": "t/s",
}
_FREE_TEXT = frozenset(
    {"cpu", "tensor_split", "tensor_buft_overrides", "devices", "model_filename", "cuda", "cuda_params"}
)
_PRIVATE = re.compile(r"(?<!no_)host|rpc|key|token$|secret|password|user|cmd|command|url|addr|server|node|machine")
_WORD = re.compile(r"[\w.,+ -]{1,40}")
_ENDPOINT = re.compile(r"\[[^\[\]]*:\d+\]")  # as in RPC0[host:50052]
_WHOLE = re.compile(r"^(-?[0-9]+)[.,]00?$")  # as pandas and spreadsheets save it
_TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def canonical(fields: Mapping[str, object]) -> dict[str, object]:
    return {_ALIASES.get(key, key): value for key, value in fields.items()}


def text_of(value: object) -> str | None:
    if not isinstance(value, str | int | float):
        return None
    return _ENDPOINT.sub("", str(value)).strip().encode(errors="replace").decode() or None


def parameter_list(fields: Mapping[str, object]) -> list[dict[str, str]]:
    """Forks add fields of their own, so an unknown one is kept if it is a number or a plain word."""
    kept = []
    for name, value in fields.items():
        text = text_of(value)
        if text is None or not _WORD.fullmatch(name) or _PRIVATE.search(name.lower()):
            continue
        if name == "model_filename":
            text = re.split(r"[/\\]", text)[-1]
        elif name not in _FREE_TEXT:
            text = _WHOLE.sub(r"\1", text)
        if name in _FREE_TEXT or _WORD.fullmatch(text):
            kept.append({"name": name, "value": _TRUTH.get(text.lower(), text)})
    return kept
