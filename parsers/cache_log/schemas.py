"""The columns of the cache frames. A counter keeps the name under which the producer prints it."""

import polars as pl

Columns = dict[str, pl.DataType]


def _columns(names: str) -> Columns:
    """Producers end the name of every fractional value with its unit."""
    fractional = ("_mib", "_ms", "_pct", "_avg", "_rate")
    return {name: pl.Float64() if name.endswith(fractional) else pl.Int64() for name in names.split()}


PHASE_KEYS = _columns(
    "ops staged_ops split_staged_ops overflow_ops unique_avg unique_max ids_d2h_mib ids_d2h_ms ids_d2h_syncs "
    "acquire_ms remap_ms op_cpu_ms l1_hits l1_misses l1_evictions l2_hits l2_misses h2d_copies h2d_mib h2d_enqueue_ms "
    "prefetch_hits prefetch_misses prefetch_used prefetch_h2d_mib"
)
SUMMARY_KEYS = _columns("hits misses evictions")
GROUPED_KEYS = _columns(
    "registered covered plan_calls plan_compiles plan_reuses calls ready ready_min ready_max completed admitted_banks "
    "fallback host_calls strategy_switches required_unsupported prepare_error finish_error h2d_banks h2d_bytes "
    "populated_slots slot_capacity"
)
PATHS_KEYS = _columns(
    "prefill_grouped prefill_staged decode_grouped decode_staged captures replays cache_hits cache_misses"
)
PREFETCH_KEYS = _columns("calls proposed_bytes copied_bytes used_bytes wrong_bytes late_bytes dropped_bytes")
OWNER_KEYS = _columns(
    "device physical decode_grouped decode_legacy decode_staged ready completed prepare_error finish_error "
    "captures replays cache_hits cache_misses prefetch_calls"
)
PLAN_KEYS = _columns("device semantic_group outcome reason rows required") | {"phase": pl.String()}
TENSOR_KEYS = {"tensor": pl.String()} | _columns(
    "rank l1_hits l1_misses l1_evictions h2d_copies h2d_mib prefetch_used unique_experts"
)
CAPTURES: Columns = {
    "detail": pl.String(),
    "tensor": pl.String(),
    "count": pl.Int64(),
    "total": pl.Int64(),
    "mib": pl.Float64(),
}

PLACE: Columns = {"run": pl.Int64(), "file": pl.String(), "line": pl.Int64()}
IN_DUMP: Columns = {"dump": pl.Int64()} | PLACE
REQUEST: Columns = {"request": pl.Int64(), "tokens": pl.Int64(), "tokens_per_second": pl.Float64()}
_RATES = _columns("printed_hit_rate demand_hit_rate demand_hits demand_lookups")

SCHEMAS = {
    "cache": pl.Schema(
        IN_DUMP | {"phase": pl.String()} | REQUEST | _RATES | {"upload_bytes_per_token": pl.Float64()} | PHASE_KEYS
    ),
    "cache_dumps": pl.Schema(
        IN_DUMP
        | REQUEST
        | {"generation": pl.String(), "has_details": pl.Boolean()}
        | _columns("caches printed_hit_rate")
        | SUMMARY_KEYS
    ),
    "cache_grouped": pl.Schema(
        IN_DUMP | REQUEST | GROUPED_KEYS | PATHS_KEYS | {f"prefetch_{key}": kind for key, kind in PREFETCH_KEYS.items()}
    ),
    "cache_owners": pl.Schema(IN_DUMP | OWNER_KEYS),
    "cache_tensors": pl.Schema(IN_DUMP | TENSOR_KEYS),
    "cache_plans": pl.Schema(PLACE | PLAN_KEYS | {"outcome_name": pl.String(), "reason_name": pl.String()}),
    "cache_requests": pl.Schema(
        IN_DUMP | REQUEST | {"prompt_tokens": pl.Int64(), "prompt_tokens_per_second": pl.Float64()}
    ),
    "cache_messages": pl.Schema(PLACE | {"kind": pl.String()} | CAPTURES),
    "cache_fields": pl.Schema(
        IN_DUMP | {"tag": pl.String(), "key": pl.String(), "value": pl.Float64(), "text": pl.String()}
    ),
}
