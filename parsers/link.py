"""The file of `bench --link`: how fast a machine uploads from pageable and from pinned memory."""

import json

import polars as pl

from moetrace.rules.errors import InputError

KEY = "moetrace_link"
SCHEMAS = {
    "links": pl.Schema(
        {"file": pl.String, "device": pl.String, "pageable_bytes_s": pl.Float64, "pinned_bytes_s": pl.Float64}
    )
}
_RATES = ("pageable_bytes_s", "pinned_bytes_s")


def parse(text: str, file: str) -> dict[str, pl.DataFrame]:
    """Empty for any other text. The object may have text around it, as when it is pasted."""
    before, key, _ = text.partition(f'"{KEY}"')
    if not key:
        return {}
    try:
        record, _ = json.JSONDecoder().raw_decode(text, before.rindex("{"))
    except ValueError:
        raise InputError(file, "this result of bench --link is cut short or damaged") from None
    if record.get(KEY) != 1:
        raise InputError(file, "this result of bench --link is not of version 1, which this moetrace reads")
    if not all(isinstance(record.get(name), int | float) and 1e6 < record[name] < 1e14 for name in _RATES):
        raise InputError(file, f"a result of bench --link needs {' and '.join(_RATES)}, in bytes per second")
    row = (file, str(record.get("device") or ""), *(float(record[name]) for name in _RATES))
    return {"links": pl.DataFrame([row], SCHEMAS["links"], orient="row")}
