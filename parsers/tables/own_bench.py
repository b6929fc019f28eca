"""The JSON Lines file that `moetrace bench` writes: a header, then one measurement a line."""

from statistics import median

from moetrace.parsers.tables.json_records import find_records
from moetrace.parsers.tables.numbers import Numbers
from moetrace.parsers.tables.parameters import parameter_list, text_of
from moetrace.parsers.tables.records import Record, Row, Table
from moetrace.rules.errors import InputError

TOOL = "moetrace bench"
FORMAT_VERSION = 1

_TEXTS = ("arm", "type", "path", "variant")
_COUNTS = ("width", "top_k", "n_experts", "rows", "k", "registers", "shards")
_REALS = (
    "read_limit_gb_s",
    "tflop_s",
    "arithmetic_limit_tflop_s",
    "occupancy",
    "empty_tile_share",
    "empty_shard_share",
)


def from_json(text: str, file: str) -> Table | None:
    headers, _ = find_records(text, "moetrace_bench")
    if not headers:
        return None
    for header in headers:
        if header.fields["moetrace_bench"] != FORMAT_VERSION:
            raise InputError(file, f"line {header.line}: not a bench file of format {FORMAT_VERSION}. Upgrade moetrace")
    records, unread_lines = find_records(text, "samples_ns")

    def convert(record: Record) -> list[Row]:
        header = next((header for header in reversed(headers) if header.line <= record.line), headers[0])
        return [_row(record, Numbers(file)) | {"gpu": text_of(header.fields.get("gpu"))}]

    table = Table(TOOL, "benchmarks", headers[0].line, unread_lines=unread_lines)
    return table.filled((record for record in records if "n_prompt" not in record.fields), convert)


def _row(record: Record, numbers: Numbers) -> Row:
    fields, line = record.fields, record.line
    if not isinstance(fields["samples_ns"], list) or text_of(fields["name"]) is None:
        raise ValueError(line)
    samples = [numbers.positive(sample, line) for sample in fields["samples_ns"]]
    switches = fields["switches"] if isinstance(fields.get("switches"), dict) else {}
    return {
        **{name: text_of(fields.get(name)) for name in _TEXTS},
        **{name: numbers.whole(fields[name], line) for name in _COUNTS if fields.get(name) is not None},
        **{name: numbers.optional(fields.get(name), line) for name in _REALS},
        "test": text_of(fields["name"]),
        "sweep": " ".join(filter(None, (text_of(fields.get(name)) for name in ("shape", "type", "routing")))) or None,
        "op": "MUL_MAT_ID",
        "backend": "CUDA",
        "parameters": parameter_list(switches | {"routing": fields.get("routing")}),
        "lists_defaults": False,
        "steps": 1.0,
        "time_ns": median(samples),
        "samples_ns": samples,
        "rate": numbers.optional(fields.get("gb_s"), line),
        "rate_unit": "GB/s",
        "stream_k": fields["stream_k"] if isinstance(fields.get("stream_k"), bool) else None,
        "control": fields.get("control") is True,
    }
