"""Resolves the numbers that stand for strings, processes and threads."""

from collections.abc import Callable

import polars as pl

from moetrace.parsers.nsys.tables import Tables, decoded

_ID_SPAN = 1 << 24


def process_of(global_id: str) -> pl.Expr:
    return (pl.col(global_id) // _ID_SPAN) & (_ID_SPAN - 1)


def thread_of(global_id: str) -> pl.Expr:
    return pl.col(global_id) & (_ID_SPAN - 1)


class Strings:
    def __init__(self, tables: Tables) -> None:
        self._table = tables.read("StringIds", ["id"], ["value"]).drop_nulls("id").unique("id").sort("id")

    def resolve(self, ids: pl.Series, edit: Callable[[pl.Series], pl.Series] = lambda texts: texts) -> pl.Series:
        """Only the strings in use are decoded, and `edit` sees each once."""
        used = self._table.join(ids.unique().to_frame("id"), on="id", how="semi")
        if used.is_empty():
            return pl.repeat(None, len(ids), dtype=pl.String, eager=True)
        rows = ids.replace_strict(used["id"], pl.int_range(used.height, dtype=pl.UInt32, eager=True), default=None)
        return edit(decoded(used["value"])).gather(rows)

    def raw(self, string_id: int | None) -> bytes:
        found = self._table.filter(pl.col("id").eq_missing(string_id))["value"]
        return (found[0] if len(found) else None) or b""
