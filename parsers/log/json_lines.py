"""The JSON Lines telemetry of the instrumented kernels, read as the text lines that it stands for."""

import json
import re
import shlex
from typing import Any

import polars as pl

MARKER = r'\{\s*"moetrace"\s*:'
VERSION = 1

# A record exactly as the kernels write it, which needs no JSON parser.
_PLAIN = r'\{"moetrace": 1(, "event": "(?:graph|dispatch|mmvq)"(?:, "[a-z0-9_]+": (?:[0-9]+|"[A-Za-z0-9_.,-]*"))*)\}$'
_PUNCTUATION = {', "': " ", '": ': "=", '"': ""}


def as_text(lines: pl.Series) -> pl.Series:
    pairs = lines.str.extract(_PLAIN).str.replace_many(_PUNCTUATION, leftmost=True)
    lines = ("[dflash-mmid]" + pairs).fill_null(lines).alias(lines.name)
    others = lines.str.contains(MARKER).arg_true()
    return lines.scatter(others, [_of_record(line) for line in lines.gather(others)]) if len(others) else lines


def _of_record(line: str) -> str:
    """A record that cannot be read becomes a bare tag, so that it is counted with the unread lines."""
    try:
        start = re.search(MARKER, line)
        record, _ = json.JSONDecoder().raw_decode(line, start.start() if start else 0)
        text = _text(record) if record.pop("moetrace") == VERSION else "[dflash-mmid]"
        return text.encode(errors="replace").decode()  # JSON can spell half of a surrogate pair
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return "[dflash-mmid]"


def _text(record: dict[str, Any]) -> str:
    event = record.pop("event")
    if event == "settings":
        return "moetrace: settings " + shlex.join(f"{name}={value}" for name, value in record["settings"].items())
    if event == "warmup":
        return f"ggml_backend_cuda_graph_compute: CUDA graph warmup {record['state']}"
    if event == "device":
        major, minor = divmod(record["cc"] // 10, 10)
        memory = f", VRAM: {record['vram_mib']} MiB" if "vram_mib" in record else ""
        return f"  Device {record['device']}: {record['name']}, compute capability {major}.{minor}{memory}"
    fields = (f"{key}={_value(value)}" for key, value in record.items() if value is not None)
    return f"[dflash-mmid] event={event} {' '.join(fields)}"


def _value(value: object) -> object:
    if isinstance(value, list):
        return ",".join(value) or "none"
    return int(value) if isinstance(value, bool) else value
