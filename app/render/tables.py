"""Tables in a fixed-width font. Widths are counted in terminal cells, so wide characters line up."""

from collections.abc import Collection, Iterable, Sequence

from rich.cells import cell_len

GAP = "  "


def aligned(rows: Iterable[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """`right` holds the numbers of the columns that are flush right."""
    return lines([padded(cells, number in right) for number, cells in enumerate(zip(*rows, strict=True))])


def padded(column: Sequence[str], right: bool = False) -> list[str]:
    width = max(map(cell_len, column))
    fills = (" " * (width - cell_len(cell)) for cell in column)
    return [fill + cell if right else cell + fill for cell, fill in zip(column, fills, strict=True)]


def lines(padded_columns: Sequence[Sequence[str]]) -> list[str]:
    return [GAP.join(cells).rstrip() for cells in zip(*padded_columns, strict=True)]
