"""The launch statistics in Nsight Compute's `--csv` output, which has one row per metric."""

from moetrace.parsers.tables.grids import Grid
from moetrace.parsers.tables.lines import Lines
from moetrace.parsers.tables.records import Record, Row, Table

_BYTES_PER = {"byte": 1, "kbyte": 1000, "mbyte": 1000_000, "kib": 1024}


def from_csv(grid: Grid, lines: Lines) -> Table | None:
    if not grid.has("id", "kernel_name", "cc", "metric_name", "metric_value"):
        return None
    numbers = grid.numbers(lines.file, "metric_value")
    launches: dict[str, Record] = {}
    for record in grid.records:
        fields = record.fields
        launch = launches.setdefault(fields.get("id", ""), Record(record.line, dict(fields)))
        launch.fields[fields.get("metric_name", "").lower()] = (fields.get("metric_value"), fields.get("metric_unit"))

    def convert(launch: Record) -> list[Row]:
        def metric(name: str) -> float:
            value, unit = launch.fields[name]
            return numbers.real(value, launch.line) * _BYTES_PER.get((unit or "").lower().split("/")[0], 1)

        major, _, minor = launch.fields["cc"].replace(",", ".").partition(".")
        row = {
            "name": launch.fields["kernel_name"],
            "cc": 100 * numbers.whole(major[:3], launch.line) + 10 * int(minor[:1] or 0),
            "threads": round(metric("block size")),
            "registers": round(metric("registers per thread")),
            "shared_bytes": round(metric("static shared memory per block") + metric("dynamic shared memory per block")),
        }
        if "shared memory configuration size" in launch.fields:  # whole KiB, which ncu may print rounded to 10 bytes
            row["carveout_bytes"] = round(metric("shared memory configuration size") / 1024) * 1024
        if "theoretical occupancy" in launch.fields:
            row["reported_occupancy"] = metric("theoretical occupancy") / 100
        return [row]

    table = Table("ncu", "profiled_launches", grid.line, unread_lines=grid.unread_lines)
    return table.filled(launches.values(), convert)
