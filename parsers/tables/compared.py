"""The tables of llama.cpp's compare-llama-bench script, which hold one column of rates per build."""

import re

from moetrace.parsers.tables import backend_ops, llama_bench
from moetrace.parsers.tables.grids import Grid
from moetrace.parsers.tables.lines import Lines
from moetrace.parsers.tables.records import Record, Row, Table

_RATE_TITLE = re.compile(r"(?i)(t/s|[kmgt]flops|bandwidth \(gb/s\))[ _]+(.+)")


def from_markdown(grid: Grid, lines: Lines) -> Table | None:
    arms = {key: match for key, title in grid.titles.items() if (match := _RATE_TITLE.fullmatch(title))}
    if len(arms) < 2 or not (grid.has("test") or grid.has("op_parameters")):
        return None
    numbers = grid.numbers(lines.file, "speedup", *arms)

    def convert(record: Record) -> list[Row]:
        rows = []
        for key, title in arms.items():
            rate = numbers.positive(record.fields[key].split("±")[0], record.line)
            row = (
                llama_bench.row_of_test(record, numbers, rate) if grid.has("test") else _op_row(record, rate, title[1])
            )
            rows.append(row | {"arm": title[2], "build": title[2]})
        return rows

    table = Table("compare-llama-bench", "benchmarks", grid.line, unread_lines=grid.unread_lines)
    return table.filled(grid.records, convert)


def _op_row(record: Record, rate: float, unit: str) -> Row:
    row = backend_ops.row_of_operation(record.fields.get("ggml_op", "OP"), record.fields["op_parameters"])
    row["backend"] = record.fields.get("backend")
    if not unit.lower().endswith("flops"):
        return row | {"rate": rate, "rate_unit": "GB/s"}
    teraflops = rate * backend_ops.TERAFLOPS_PER[unit[0].lower()]
    row |= {"rate": teraflops, "rate_unit": "TFLOPS"}
    factors = [row.get(name) for name in ("rows", "k", "width", "top_k")]
    if row["op"] == "MUL_MAT_ID" and all(factors):
        row["time_ns"] = 2 * row["rows"] * row["k"] * row["width"] * row["top_k"] / teraflops / 1e3
    return row
