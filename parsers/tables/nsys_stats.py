"""The summaries of `nsys stats`: CSV, JSON, the boxed table and columns, with or without a header."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from statistics import median

from moetrace.parsers.tables.grids import Grid
from moetrace.parsers.tables.lines import Lines
from moetrace.parsers.tables.nsys_copies import CATEGORY, COPY, by_category, size_of
from moetrace.parsers.tables.numbers import Numbers
from moetrace.parsers.tables.records import Record, Row, Table, column_key

TOOL = "nsys stats"
JSON_KEYS = ("Time (%)", "Total (MB)")

_NS_PER = {"ns": 1.0, "nsec": 1.0, "us": 1e3, "usec": 1e3, "ms": 1e6, "msec": 1e6, "s": 1e9, "sec": 1e9}
_TIMES = {
    "total_time": "total_ns",
    "duration": "total_ns",
    "avg": "mean_ns",
    "average": "mean_ns",
    "med": "median_ns",
    "min": "min_ns",
    "minimum": "min_ns",
    "max": "max_ns",
    "maximum": "max_ns",
}
_COUNTS = ("instances", "num_calls", "calls", "count", "operations")
_TEXT_KEYS = ("name", "gridxyz", "blockxyz", "category", "operation")
_TIME_KEY = re.compile(rf"({'|'.join(_TIMES)})(?:_({'|'.join(_NS_PER)}))?")
_API_NAME = re.compile(r"cu(?:da)?[A-Z]\w+")
_MIXED = "mixed"  # stands for a frame until the rows are split by category
_RANGE_PREFIX = re.compile(r"^.*/(?=(?:void )?[A-Za-z_][\w:]*(?:[<(]|$))")
_MANGLED = re.compile(r"_Z([0-9]{1,4})(\w+)")
_LITERAL = r"L(?:9ggml_type|[a-z])([0-9]+)E"

_CELL = r"[0-9][0-9.,'\u2019\u00a0\u202f]*"
_COLUMN_ROW = rf"(?:^|[ \t])([0-9]{{1,3}}[.,][0-9]%?(?:[ \t]+{_CELL}){{5,13}})[ \t]+([^0-9 \t].*)"
_SIZE_ROW = rf"(?:^|[ \t])({_CELL}(?:[ \t]+{_CELL}){{4,6}})[ \t]+(\[CUDA .*)"
_COLUMN_HEADER = r"time ?\(%\)  +total time|total \([kmg]?i?b\)  +(?:count|operations)"
_COLUMN_CUT = rf"^[ \t]*[0-9]{{1,3}}[.,][0-9](?:[ \t]+{_CELL}){{1,13}}[ \t]*$"
# By the count of numbers before the name: early 2021, later 2021, and 2022 onwards.
_HEADERLESS = {
    6: ("time_%", "total_time", "instances", "avg", "min", "max"),
    7: ("time_%", "total_time", "instances", "avg", "min", "max", "stddev"),
    8: ("time_%", "total_time", "instances", "avg", "med", "min", "max", "stddev"),
}
_HEADERLESS[14] = _HEADERLESS[8]  # followed by a grid and a block
_RANGE = re.compile(r"(?:PushPop|StartEnd)\s")  # without a header, its row looks like a kernel's
_SIGNATURE = re.compile(r"[(<]|_kernel|gemm|mul_mat")


def from_grid(grid: Grid, lines: Lines) -> list[Table]:
    numbers = grid.numbers(lines.file, *(key for key in grid.titles if key != "name"))
    if grid.has("name", "grdx", "corrid"):
        return [_summed_launches(grid, numbers, frame) for frame in ("kernel_summary", "copy_summary")]
    frame = _frame_of(list(grid.titles))
    if frame is None:
        return []
    table = Table(TOOL, frame, grid.line, unread_lines=grid.unread_lines)
    return _split(table.filled(grid.records, lambda record: [_row(record, numbers)]))


def from_json(records: list[Record], unread_lines: list[int], file: str) -> Iterator[Table]:
    """Objects with the same keys that follow one another are one report."""
    for titles, report in groupby(records, key=lambda record: list(record.fields)):
        keys = [column_key(title) for title in titles]
        rows = [Record(record.line, dict(zip(keys, record.fields.values(), strict=True))) for record in report]
        if frame := _frame_of(keys):
            cut = unread_lines if rows[-1].line == records[-1].line else []
            table = Table(TOOL, frame, rows[0].line, unread_lines=cut)
            yield from _split(table.filled(rows, lambda row: [_row(row, Numbers(file))]))


def _split(table: Table) -> list[Table]:
    return list(by_category(table)) if table.frame == _MIXED else [table]


def _frame_of(keys: list[str]) -> str | None:
    """None for nsys's other reports. Only its names tell the report of system calls from that of CUDA calls."""
    timed = any(key.startswith("total_time") for key in keys)
    if "operation" in keys and any(key.startswith("total_") for key in keys):
        return _MIXED if "category" in keys and timed else "copy_summary"
    if "name" not in keys or not timed:
        return None
    return "api_summary" if {"num_calls", "calls"} & set(keys) else "kernel_summary" if "instances" in keys else None


def _row(record: Record, numbers: Numbers) -> Row:
    fields, line = record.fields, record.line
    times = {}
    for key, cell in fields.items():
        if (time := _TIME_KEY.fullmatch(key)) and (value := numbers.optional(cell, line)) is not None:
            times[_TIMES[time[1]]] = numbers.real(value * _NS_PER[time[2] or "ns"], line)
    percent = numbers.optional(fields.get("time_%"), line)
    calls = numbers.whole(next((fields[key] for key in _COUNTS if key in fields), 1), line)
    name, size = fields.get("name") or fields.get("operation"), size_of(record, numbers)
    if not isinstance(name, str) or not name or not calls:
        raise ValueError(line)
    in_front = CATEGORY.match(name)  # columns leave the two in one cell
    return (
        times
        | size
        | {
            "name": _plain(name[in_front.end() :] if in_front else name),
            "category": in_front[1] if in_front else fields.get("category"),
            "share": None if percent is None else round(percent / 100, 6),
            "total_ns": None if size and not times else round(times["total_ns"]),
            "calls": calls,
        }
    )


def _plain(name: str) -> str:
    """Without the range that `:nvtx-name` puts in front, and with a `:mangled` name's leading literals spelled out."""
    name = _RANGE_PREFIX.sub("", name.encode(errors="replace").decode())
    if not (mangled := _MANGLED.fullmatch(name)):
        return name
    base, rest = mangled[2][: int(mangled[1])], mangled[2][int(mangled[1]) :]
    literals = re.match(rf"I((?:{_LITERAL})+)", rest)
    return f"{base}<{', '.join(re.findall(_LITERAL, literals[1]))}>" if literals else base


def _summed_launches(grid: Grid, numbers: Numbers, frame: str) -> Table:
    """`cuda_gpu_trace` lists every launch, but not its process or graph, so it can only stand in for a summary."""
    of_copies = frame == "copy_summary"
    table = Table(TOOL, frame, grid.line, unread_lines=[] if of_copies else grid.unread_lines)
    records = (record for record in grid.records if bool(COPY.match(record.fields.get("name", ""))) == of_copies)
    launches = defaultdict(list)
    for row in table.filled(records, lambda record: [_row(record, numbers)]).rows:
        launches[row["name"]].append(row)
    whole = sum(row["total_ns"] for row in table.rows) or 1
    table.rows = []
    for rows in launches.values():
        times = [row["total_ns"] for row in rows]
        spread = {"median_ns": float(median(times)), "min_ns": float(min(times)), "max_ns": float(max(times))}
        totals = {"share": sum(times) / whole, "total_ns": sum(times), "calls": len(times), "mixed": of_copies or None}
        table.rows.append(rows[0] | spread | totals | {"bytes": sum(row.get("bytes", 0) for row in rows) or None})
    return table


def from_columns(lines: Lines, delimited: set[int]) -> Iterator[Table]:
    """`delimited` are the lines that belong to a grid: rows separated by tabs look like columns too."""
    rows = [row for row in lines.matching(f"{_COLUMN_ROW}|{_SIZE_ROW}|{_COLUMN_CUT}") if row[0] not in delimited]
    if not rows:
        return
    headers = lines.matching(_COLUMN_HEADER)
    blocks = defaultdict(list)
    for line, text in rows:
        blocks[max((header for header in headers if header[0] < line), default=(0, ""))].append((line, text))
    for (line, header), block in blocks.items():
        titles = re.split(r"\s{2,}", re.sub(r"(?i)^.*?(?=time ?\(%|total \()", "", header).strip()) if header else []
        yield from _column_tables(line or block[0][0], [column_key(title) for title in titles], block, lines.file)


def _column_tables(start: int, keys: list[str], block: list[tuple[int, str]], file: str) -> Iterator[Table]:
    frame = _frame_of(keys)
    if keys and frame is None:
        return
    records, cut_lines = [], []
    for line, text in block:
        match = re.search(_SIZE_ROW if keys and keys[0].startswith("total") else _COLUMN_ROW, text)
        cells = re.split(r"[ \t]+", match[1]) if match else []
        names = [key for key in keys if key not in _TEXT_KEYS] or _HEADERLESS.get(len(cells), ())
        if match and names and len(cells) in (len(names), len(names) + 6):
            records.append(Record(line, dict(zip(names, cells, strict=False)) | {"name": match[2].strip()}))
        elif keys or not re.search(_SIZE_ROW, text):  # without a header, a size has no unit
            cut_lines.append(line)
    numbers = Numbers(file, (cell for record in records for key, cell in record.fields.items() if key != "name"))
    table = Table(TOOL, frame or "", start, unread_lines=cut_lines)
    table.filled(records, lambda record: [_row(record, numbers)])
    yield from _split(table) if frame else _split_headerless(table)


def _split_headerless(table: Table) -> Iterator[Table]:
    """Rows of numbers prove little, so each must add up and one must bear the name of a kernel or a CUDA call."""
    rows = [row for row in table.rows if _adds_up(row) and not _RANGE.match(row["name"])]
    yield from by_category(Table(TOOL, _MIXED, table.line, [row for row in rows if row["category"]]))
    if copies := [row for row in rows if not row["category"] and COPY.match(row["name"])]:
        yield Table(TOOL, "copy_summary", copies[0]["line"], copies)
    rows = [row for row in rows if not (row["category"] or row["name"].startswith("[CUDA "))]
    calls = [row for row in rows if _API_NAME.fullmatch(row["name"])]
    kernels = [row for row in rows if not _API_NAME.fullmatch(row["name"])]
    if calls:
        yield Table(TOOL, "api_summary", calls[0]["line"], calls)
    if any(_SIGNATURE.search(row["name"]) for row in kernels):
        yield Table(TOOL, "kernel_summary", kernels[0]["line"], kernels, table.unread_lines)


def _adds_up(row: Row) -> bool:
    return bool(abs(row["total_ns"] / row["calls"] - row.get("mean_ns", 0)) <= 0.01 * row.get("mean_ns", 0) + 1)


def is_cuda_report(table: Table) -> bool:
    named = {"api_summary": _API_NAME, "copy_summary": COPY}.get(table.frame)
    return not named or any(named.match(row["name"]) for row in table.rows)
