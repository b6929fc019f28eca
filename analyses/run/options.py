"""The values of flags that a log prints."""

import polars as pl

from moetrace.analyses.frames import Frames
from moetrace.analyses.run.load import Lines
from moetrace.rules.flags import Options

_SWITCHES = {"1": True, "true": True, "enabled": True, "0": False, "false": False, "disabled": False}
_EXPERT_OPS = ("all ops", "MUL_MAT_ID", "MOE_FUSED_UP_GATE")


def logged_options(frames: Frames, lines: Lines) -> Options:
    """A second context, which MTP adds, is passed over."""
    context = {line.name: line.text for line in reversed(lines("context"))}
    numbers = {name: int(text) for name, text in context.items() if text.isdecimal()}
    mode, sweep, attention = lines.first("load_mode"), lines.first("sweep_ubatch"), lines.first("flash_attn")
    policies = {line.name: line.text for line in lines("offload_policy") if line.name in _EXPERT_OPS}
    cuda = {line.name.replace("_", "-"): line.value or 0 for line in lines("offload_setting")}
    spec, cache = lines.first("speculation"), lines.first("cache_types")
    return Options(
        n_batch=numbers.get("n_batch") or (int(sweep.of or 0) if sweep else None),
        n_ubatch=numbers.get("n_ubatch") or _whole(lines, "sweep_ubatch") or _of_all_rows(frames, "n_ubatch"),
        n_ctx=numbers.get("n_ctx"),
        n_parallel=numbers.get("n_seq_max"),
        flash_attn=_SWITCHES.get(attention.text if attention else context.get("flash_attn", "")),
        type_k=cache and cache.name,
        type_v=cache and cache.text,
        attention_max_batch=numbers.get("attn_max_b"),
        mla=numbers.get("mla_attn"),
        fused_moe=_SWITCHES.get(context.get("fused_moe", "")),
        load_mode={"true": "mmap", "false": "none"}.get(mode.text, mode.text)
        if mode
        else "mmap"
        if lines("mmap_warning")
        else None,
        run_time_repack=True if lines("repacked") else None,
        n_threads=_whole(lines, "threads"),
        n_threads_batch=_whole(lines, "batch_threads"),
        op_offload="OFF" not in policies.values() if policies else None,
        cuda_params=cuda or None,
        spec_type=spec.text if spec else None,
    )


def _of_all_rows(frames: Frames, parameter: str) -> int | None:
    fields = frames.benchmarks.select(pl.col("parameters").explode()).unnest("parameters")
    values = fields.filter(name=parameter)["value"].unique()
    return int(values[0]) if len(values) == 1 and values[0].isdecimal() else None


def _whole(lines: Lines, kind: str) -> int | None:
    line = lines.first(kind)
    return int(line.value) if line and line.value else None
