"""Settings as they are typed on llama-bench's command line."""

from collections.abc import Mapping

from moetrace.analyses.sweeps.measurements import Value

FLAGS = {
    "n_cpu_moe": "--n-cpu-moe",
    "n_gpu_layers": "-ngl",
    "n_ubatch": "-ub",
    "n_batch": "-b",
    "n_threads": "-t",
    "flash_attn": "-fa",
    "type_k": "-ctk",
    "type_v": "-ctv",
    "split_mode": "-sm",
    "main_gpu": "-mg",
    "devices": "-dev",
    "tensor_split": "-ts",
    "tensor_buft_overrides": "-ot",
    "load_mode": "--load-mode",
    "use_mmap": "--mmap",
    "use_direct_io": "-dio",
    "no_kv_offload": "-nkvo",
    "no_op_offload": "-nopo",
    "no_host": "--no-host",
    "fit_target": "-fitt",
    "fit_min_ctx": "-fitc",
    "poll": "--poll",
    "cpu_mask": "-C",
    "repack": "-rtr",
    "fused_moe": "-fmoe",
    "mla_attn": "-mla",
    "attn_max_batch": "-amb",
    "cuda_params": "-cuda",
}
_WORDS = {
    "n_depth": "context",
    "pl": "sequences",
    "n_prompt": "prompt tokens",
    "model_type": "model",
    "model_filename": "file",
    "build_commit": "build",
    "backends": "backend",
    "gpu_info": "GPU",
}


def name_of(field: str) -> str:
    return (FLAGS | _WORDS).get(field, field)


def spelled(settings: Mapping[str, Value]) -> str:
    """`--n-cpu-moe 17 -ub 2048`, and after the flags what no flag sets."""
    flags = " ".join(f"{FLAGS[name]} {value}" for name, value in settings.items() if name in FLAGS)
    others = [f"{name_of(name)} {value}" for name, value in settings.items() if name not in FLAGS]
    return ", ".join(filter(None, (flags, *others))) or "the defaults"
