"""The lines of a text, searched without a Python loop: a table may sit in a long log."""

import polars as pl


class Lines:
    def __init__(self, text: str, file: str) -> None:
        self.file = file
        self._frame = (
            pl.DataFrame({"text": pl.Series([text]).str.replace_all(r"\r+\n|\r", "\n").str.split("\n")[0]})
            .with_row_index("line", offset=1)
            .with_columns(pl.col("text").str.replace_all(r"\x1b\[[0-9;]*[A-Za-z]|\ufeff", ""))
        )

    def matching(self, pattern: str, *, after: int = 0, before: int | None = None) -> list[tuple[int, str]]:
        """The number and text of each line that holds `pattern`, in any letter case."""
        part = self._frame.slice(after, None if before is None else max(before - 1 - after, 0))
        return part.filter(pl.col("text").str.contains(f"(?i){pattern}")).rows()

    def last_before(self, found: list[tuple[int, str]], line: int) -> str | None:
        return next((text for number, text in reversed(found) if number < line), None)
