"""The JSON Lines telemetry of the instrumented kernels, read as the text lines that it stands for."""

import json
import shlex
from typing import Any

MARKER = r'\{\s*"moetrace"\s*:'
VERSION = 1


def as_text(line: str) -> str:
    """A record that cannot be read becomes a bare tag, so that it is counted with the unread lines."""
    try:
        record = json.loads(line[line.index("{") :])
        return _text(record) if record.pop("moetrace") == VERSION else "[dflash-mmid]"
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
