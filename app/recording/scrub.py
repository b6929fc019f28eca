"""Removes from an nsys export what describes the machine and its user: environment, arguments, paths, processes."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

from moetrace.rules.environment import affects_dispatch

_KEPT_TABLES = re.compile(
    r"(CUPTI|CUDA|NVTX|ENUM|TARGET_INFO_CUDA)_\w+|TARGET_INFO_(GPU|SESSION_START_TIME)"
    r"|StringIds|ANALYSIS_DETAILS|DIAGNOSTIC_EVENT|META_DATA_(CAPTURE|EXPORT)|EXPORT_META_DATA"
)
_KEPT_METADATA = re.compile(
    r"(PROCESS_\d+:)?(CUDA_GRAPH_TRACE_OPTIONS:MODE|COLLECT_(CUDA|NVTX)_TRACE)"
    r"|EXPORT_(PRODUCT|SCHEMA|PARAM_TIME|PARAM_TABLES)\w*"
)
_GPU_IDENTITY = ("uuid", "busLocation", "ctxswDevPath", "ctrlDevPath")
_STRING_COLUMN = re.compile(r"(?i).*(name|nameId|textId)")


def scrub_export(path: Path) -> None:
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.text_factory = lambda raw: raw.decode(errors="replace")
        database.create_function("kept_metadata", 2, _kept_metadata)
        tables = _drop_other_tables(database)
        for table in tables.keys() & {"META_DATA_CAPTURE", "META_DATA_EXPORT", "EXPORT_META_DATA"}:
            database.execute(f"DELETE FROM {table} WHERE NOT kept_metadata(name, CAST(value AS BLOB))")
        if "DIAGNOSTIC_EVENT" in tables:
            database.execute("DELETE FROM DIAGNOSTIC_EVENT WHERE text LIKE '%/%'")
        for column in tables.get("TARGET_INFO_GPU", {}).keys() & _GPU_IDENTITY:
            database.execute(f"UPDATE TARGET_INFO_GPU SET {column} = ''")
        _drop_unused_strings(database, tables)
        database.execute("VACUUM")  # deleted rows stay in the file's free pages until then


def _kept_metadata(name: str, value: bytes | None) -> bool:
    if name.endswith("ENVIRONMENT_VARIABLE"):
        return affects_dispatch((value or b"").partition(b"=")[0].decode(errors="replace"))
    return _KEPT_METADATA.fullmatch(name) is not None


def _drop_other_tables(database: sqlite3.Connection) -> dict[str, dict[str, str]]:
    """Returns the tables that stay, each with its columns' types."""
    kept = {}
    for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
        if _KEPT_TABLES.fullmatch(table):
            kept[table] = dict(database.execute("SELECT name, type FROM pragma_table_info(?)", (table,)))
        else:
            database.execute(f'DROP TABLE "{table}"')
    return kept


def _drop_unused_strings(database: sqlite3.Connection, tables: dict[str, dict[str, str]]) -> None:
    """`StringIds` also holds thread names and whole environments, some of which no table refers to."""
    uses = [
        f'SELECT "{column}" FROM {table} WHERE "{column}" IS NOT NULL'
        for table, columns in tables.items()
        for column, column_type in columns.items()
        if column_type.startswith("INT") and _STRING_COLUMN.fullmatch(column)
    ]
    if "StringIds" in tables:
        database.execute(f"DELETE FROM StringIds WHERE id NOT IN ({' UNION '.join(uses)})")
