"""The frames that tables are read into."""

from typing import Any

import polars as pl

_PARAMETERS: Any = pl.List(pl.Struct({"name": pl.String, "value": pl.String}))
_SUMMARY = pl.Schema(
    {
        "file": pl.String,
        "line": pl.Int64,
        "name": pl.String,
        "share": pl.Float64,  # of all rows of the report, also those that were not pasted
        "total_ns": pl.Int64,
        "calls": pl.Int64,
        "median_ns": pl.Float64,
        "min_ns": pl.Float64,
        "max_ns": pl.Float64,
        "mixed": pl.Boolean,  # true for a row of a report that lists several kinds, such as cuda_gpu_sum
    }
)

SCHEMAS = {
    "tables": pl.Schema(
        {
            "file": pl.String,
            "line": pl.Int64,
            "tool": pl.String,
            "rows": pl.Int64,
            "unread_rows": pl.Int64,  # cut, or without a number where one belongs
            "first_unread_line": pl.Int64,
        }
    ),
    "benchmarks": pl.Schema(
        {
            "file": pl.String,
            "line": pl.Int64,
            "tool": pl.String,
            "arm": pl.String,  # null unless the file itself names several variants
            "test": pl.String,
            "sweep": pl.String,  # the test without its width; null for a test that has no single width
            "model": pl.String,
            "backend": pl.String,
            "gpu": pl.String,
            "build": pl.String,
            "parameters": _PARAMETERS,
            "lists_defaults": pl.Boolean,  # false where parameters at their default are left out
            "op": pl.String,
            "type": pl.String,
            "width": pl.Int64,
            "top_k": pl.Int64,
            "n_experts": pl.Int64,
            "rows": pl.Int64,
            "k": pl.Int64,
            "path": pl.String,
            "variant": pl.String,
            "steps": pl.Float64,  # in one repetition
            "time_ns": pl.Float64,  # of one repetition, from the printed rate where there is one
            "samples_ns": pl.List(pl.Float64),
            "rate": pl.Float64,
            "rate_stddev": pl.Float64,
            "rate_unit": pl.String,
            "read_limit_gb_s": pl.Float64,
            "tflop_s": pl.Float64,
            "arithmetic_limit_tflop_s": pl.Float64,
            "registers": pl.Int64,
            "occupancy": pl.Float64,
            "stream_k": pl.Boolean,
            "shards": pl.Int64,
            "empty_tile_share": pl.Float64,
            "empty_shard_share": pl.Float64,
            "control": pl.Boolean,
            "build_number": pl.Int64,
            "model_bytes": pl.Int64,
            "model_parameters": pl.Int64,
        }
    ),
    "kernel_summary": _SUMMARY,
    "api_summary": _SUMMARY,
    "copy_summary": pl.Schema(_SUMMARY | {"bytes": pl.Int64()}),  # a row has a time, a size or both
    "profiled_launches": pl.Schema(
        {
            "file": pl.String,
            "line": pl.Int64,
            "name": pl.String,
            "cc": pl.Int64,
            "threads": pl.Int64,
            "registers": pl.Int64,
            "shared_bytes": pl.Int64,
            "carveout_bytes": pl.Int64,
            "reported_occupancy": pl.Float64,
        }
    ),
}
