"""The console output of `test-backend-ops perf`."""

import re

from moetrace.parsers.tables.lines import Lines
from moetrace.parsers.tables.numbers import Numbers
from moetrace.parsers.tables.records import Record, Row, Table
from moetrace.rules.ggml_types import TYPES

TOOL = "test-backend-ops"
TERAFLOPS_PER = {"k": 1e-9, "m": 1e-6, "g": 1e-3, "t": 1.0}

_LABEL = r"\b([A-Z][A-Z0-9_]+)\((\w+=[^()]*)\):"
_RESULT = r"\d+ runs +- +([\d.,]+) [uµμ]s/run(?: +- +[\d.,]+ \w+/run +- +([\d.,]+) (?:([kmgt])FLOPS|GB/s))?"
_BACKEND = r"\bBackend \d+/\d+(?:: | \()([\w-]+)"
_DESCRIPTION = r"Device description: (.+)"
_TYPE_NAMES = {name.lower(): name for name in TYPES}


def from_console(lines: Lines) -> Table | None:
    """The label is flushed before the run, so a log line can come between it and its result."""
    if not lines.matching(r"s/run\b"):
        return None
    records = []
    unread: list[int] = []
    state: dict[str, str | None] = {"backend": None, "gpu": None}
    label, label_line = None, 0
    for line, text in lines.matching("|".join((_LABEL, _RESULT, _BACKEND, _DESCRIPTION))):
        if backend := re.search(_BACKEND, text, re.IGNORECASE):
            state = {"backend": backend[1], "gpu": None}
        elif description := re.search(_DESCRIPTION, text, re.IGNORECASE):
            state = state | {"gpu": description[1].strip()}
        elif started := re.search(_LABEL, text, re.IGNORECASE):
            unread += [label_line] if label else []
            label, label_line = None if "not supported" in text.lower() else started, line
        if label and (result := re.search(_RESULT, text, re.IGNORECASE)):
            records.append(Record(label_line, state | {"label": label.groups(), "result": result.groups()}))
            label = None
    if not records:
        return None
    numbers = Numbers(lines.file, (record.fields["result"][0] for record in records))
    table = Table(TOOL, "benchmarks", records[0].line, unread_lines=unread + ([label_line] if label else []))
    return table.filled(records, lambda record: [_row(record, numbers)])


def _row(record: Record, numbers: Numbers) -> Row:
    microseconds, rate, prefix = record.fields["result"]
    row = row_of_operation(*record.fields["label"]) | {
        "backend": record.fields["backend"],
        "gpu": record.fields["gpu"],
        "time_ns": numbers.positive(microseconds, record.line) * 1e3,
    }
    if rate is None:
        return row
    scale, unit = (TERAFLOPS_PER[prefix.lower()], "TFLOPS") if prefix else (1.0, "GB/s")
    return row | {"rate": numbers.real(rate, record.line) * scale, "rate_unit": unit}


def row_of_operation(op: str, arguments: str) -> Row:
    """In a matmul's arguments n is the width, m the rows and k the input length; top_k is called n_used."""
    op = op.upper()
    row: Row = {"test": f"{op}({arguments})", "op": op, "steps": 1.0, "parameters": [], "lists_defaults": True}
    values = {name.lower(): value for name, value in re.findall(r"(\w+)=(\[[^\]]*\]|[^,]*)", arguments)}
    counts = {name: int(value) for name, value in values.items() if re.fullmatch("[0-9]{1,9}", value)}
    if not op.startswith("MUL_MAT") or not counts.get("n"):
        return row
    return row | {
        "sweep": f"{op}({re.sub(r'(?i),n=[0-9]+', '', arguments)})",
        "type": _TYPE_NAMES.get(values.get("type_a", "").lower(), values.get("type_a")),
        "width": counts["n"],
        "top_k": counts.get("n_used"),
        "n_experts": counts.get("n_mats"),
        "rows": counts.get("m"),
        "k": counts.get("k"),
    }
