"""The tables of an export, from SQLite or from a Parquet folder. What an export lacks reads as empty or null."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import polars as pl

from moetrace.rules.errors import InputError

SQLITE_MAGIC = b"SQLite format 3\0"
_SIGN_TABLES = {"StringIds", "CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_RUNTIME", "NVTX_EVENTS"}
# In a Parquet footer: a column's converted and logical type, from UTF8 to BSON, and the key of Arrow's own schema.
_TEXT_ANNOTATIONS = {b"\x25\x00\x4c\x1c\x00\x00": b"\x25\x28\x4c\xdc\x00\x00", b"ARROW:schema": b"ARROW:unused"}


class Tables(ABC):
    def __init__(self, path: Path, name: object) -> None:
        self.path = path
        self.name = name
        self.columns = self._columns()
        if not _SIGN_TABLES & self.columns.keys():
            raise InputError(name, "not an Nsight Systems export: it has none of its tables")

    def read(self, table: str, numbers: Sequence[str] = (), texts: Sequence[str] = ()) -> pl.DataFrame:
        """`texts` come as bytes, since nsys stores them unchecked."""
        schema = pl.Schema(dict.fromkeys(numbers, pl.Int64()) | dict.fromkeys(texts, pl.Binary()))
        present = self.columns.get(table, set())
        found = [name for name in schema if name in present]
        if not found:
            return schema.to_frame()
        rows = self._read(table, [name for name in found if name in numbers], [name for name in found if name in texts])
        if any(rows.schema[name] == pl.Binary for name in found if name in numbers):
            raise InputError(self.name, f"the export is damaged: {table} has bytes where numbers belong")
        return rows.select(_column(rows, name, dtype) for name, dtype in schema.items())

    @abstractmethod
    def _columns(self) -> dict[str, set[str]]: ...

    @abstractmethod
    def _read(self, table: str, numbers: list[str], texts: list[str]) -> pl.DataFrame: ...


def _column(rows: pl.DataFrame, name: str, dtype: pl.DataType) -> pl.Expr:
    if name not in rows or rows[name].null_count() == rows.height:
        return pl.repeat(None, rows.height, dtype=dtype).alias(name)
    return pl.col(name).cast(dtype, strict=False, wrap_numerical=rows.schema[name] == pl.UInt64)


def decoded(texts: pl.Series) -> pl.Series:
    return pl.Series(texts.name, [None if text is None else text.decode(errors="replace") for text in texts], pl.String)


class SqliteTables(Tables):
    def _columns(self) -> dict[str, set[str]]:
        self._check_length()
        listing = self._query(
            "SELECT CAST(t.name AS BLOB) AS t, CAST(c.name AS BLOB) AS c"
            " FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
        )
        columns: dict[str, set[str]] = {}
        for table, column in listing.iter_rows():
            columns.setdefault(table.decode(errors="replace"), set()).add(column.decode(errors="replace"))
        return columns

    def _check_length(self) -> None:
        """SQLite notices a cut only on reaching it, and not at all inside the last page."""
        with self.path.open("rb") as file:
            header = file.read(100)
        page_bytes = 65536 if header[16:18] == b"\0\1" else int.from_bytes(header[16:18])
        pages = int.from_bytes(header[28:32]) if header[24:28] == header[92:96] else 0
        size = self.path.stat().st_size
        if len(header) < 100 or size < pages * page_bytes or size % max(page_bytes, 1):
            raise InputError(self.name, "the database is cut short; copy or export it again")

    def _read(self, table: str, numbers: list[str], texts: list[str]) -> pl.DataFrame:
        columns = [f'"{name}"' for name in numbers] + [f'CAST("{name}" AS BLOB) AS "{name}"' for name in texts]
        # One batch, since the driver infers a column's type from the first.
        last_row = self._query(f'SELECT max(rowid) FROM "{table}"').item() or 0
        batch_rows = min(max(last_row, 0), self.path.stat().st_size // 8, 2**30) + 1
        return self._query(f'SELECT {", ".join(columns)} FROM "{table}"', batch_rows)

    def _query(self, sql: str, batch_rows: int = 1024) -> pl.DataFrame:
        import adbc_driver_manager as adbc
        import adbc_driver_sqlite

        try:
            with (
                adbc_driver_sqlite.connect(f"{self.path.resolve().as_uri()}?mode=ro&immutable=1") as database,
                adbc.AdbcConnection(database) as connection,
                adbc.AdbcStatement(connection) as statement,
            ):
                statement.set_options(**{adbc_driver_sqlite.StatementOptions.BATCH_ROWS.value: str(batch_rows)})
                statement.set_sql_query(sql)
                return pl.DataFrame(statement.execute_query()[0])
        except (adbc.Error, pl.exceptions.PolarsError, UnicodeError) as error:
            raise InputError(self.name, f"the database is damaged ({' '.join(str(error).split())[:120]})") from error


class ParquetTables(Tables):
    @staticmethod
    def is_export(folder: Path) -> bool:
        return any((folder / f"{table}.parquet").is_file() for table in _SIGN_TABLES)

    def _columns(self) -> dict[str, set[str]]:
        columns = {}
        for file in self.path.glob("*.parquet"):
            with _opened_parquet(file) as stream:
                columns[file.stem] = set(pl.read_parquet_schema(stream))
        return columns

    def _read(self, table: str, numbers: list[str], texts: list[str]) -> pl.DataFrame:
        with _opened_parquet(self.path / f"{table}.parquet") as stream:
            return pl.read_parquet(_texts_as_bytes(stream.read()) if texts else stream, columns=[*numbers, *texts])


def _texts_as_bytes(parquet: bytes) -> bytes:
    """nsys stores text unchecked, and polars refuses a whole column of text for one byte that is not UTF-8."""
    start = max(len(parquet) - 8 - int.from_bytes(parquet[-8:-4], "little"), 0)
    footer = parquet[start:]
    for as_text, as_bytes in _TEXT_ANNOTATIONS.items():
        footer = footer.replace(as_text, as_bytes)
    return parquet[:start] + footer


@contextmanager
def _opened_parquet(file: Path) -> Iterator[BinaryIO]:
    with file.open("rb") as stream:
        try:
            yield stream
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise InputError(file, "the Parquet file is cut short or damaged") from error
