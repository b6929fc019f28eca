"""The text columns of a frame, as charts, tables and timelines show them."""

import polars as pl

from moetrace.safe_text import printable

ROUTE = pl.concat_str(pl.col("path").fill_null("unknown"), "variant", separator=" ", ignore_nulls=True)
PLACE = pl.format("{}:{}", "file", "line")


def with_printable_text(frame: pl.DataFrame, longest: int | None = None) -> pl.DataFrame:
    """Control characters are spelled out, and a text of more than `longest` characters ends in an ellipsis."""
    changed = []
    for name in (name for name, dtype in frame.schema.items() if dtype == pl.String):
        shown = {text: shortened(printable(text), longest) for text in frame[name].drop_nulls().unique()}
        if replaced := {text: spelled for text, spelled in shown.items() if text != spelled}:
            changed.append(pl.col(name).replace(replaced))
    return frame.with_columns(changed)


def shortened(text: str, longest: int | None) -> str:
    return text if longest is None or len(text) <= longest else text[: longest - 1] + "…"
