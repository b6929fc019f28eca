"""Large inputs made from real captures by repetition."""

import lzma
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

_REPEATED_TABLES = ("KERNEL", "RUNTIME", "MEMCPY")


def decompressed(source: Path, target: Path) -> Path:
    if not target.exists():
        with lzma.open(source) as stream, target.open("wb") as file:
            shutil.copyfileobj(stream, file)
    return target


def read_log(capture: Path) -> bytes:
    plain = capture / "stderr.log"
    return plain.read_bytes() if plain.exists() else lzma.decompress((capture / "stderr.log.xz").read_bytes())


def repeated_log(log: bytes, times: int, target: Path) -> Path:
    if not target.exists():
        with target.open("wb") as file:
            file.writelines([log] * times)
    return target


def stamped_log(log: bytes, times: int, target: Path) -> Path:
    """Every line gets its own timestamp, and every telemetry line its own id."""
    if not target.exists():
        lines = log.splitlines()
        with target.open("wb") as file:
            for start in range(0, times * len(lines), len(lines)):
                file.writelines(
                    b"%d.%02d.%03d.%03d I %s%s\n"
                    % (
                        n // 60000,
                        n // 1000 % 60,
                        n % 1000,
                        n * 7 % 1000,
                        line,
                        b" id=%d" % n if b"event=" in line else b"",
                    )
                    for n, line in enumerate(lines, start)
                )
    return target


def repeated_trace(source: Path, times: int, target: Path) -> Path:
    """One process that does the same work `times` over. The embedded log is dropped."""
    if target.exists():
        return target
    draft = Path(shutil.copyfile(source, target.with_suffix(".draft")))
    with closing(sqlite3.connect(draft)) as database, database:
        span, ids = database.execute(
            'SELECT max("end"), max(correlationId) FROM CUPTI_ACTIVITY_KIND_RUNTIME'
        ).fetchone()
        shifts = {"start": span, "end": span, "correlationId": ids}
        for table in (*(f"CUPTI_ACTIVITY_KIND_{kind}" for kind in _REPEATED_TABLES), "NVTX_EVENTS"):
            names = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            (rows,) = database.execute(f"SELECT max(rowid) FROM {table}").fetchone()
            for copy in range(1, times):
                columns = ", ".join(
                    f'"{name}" + {copy * shifts[name]}' if name in shifts else f'"{name}"' for name in names
                )
                database.execute(f"INSERT INTO {table} SELECT {columns} FROM {table} WHERE rowid <= {rows}")
        database.execute("DELETE FROM ProcessStreams")
    return draft.rename(target)
