"""What `moetrace bench` prints: a line for each arm of a cell as soon as it is measured, and the link's rates."""

from collections.abc import Iterable, Mapping
from statistics import median
from typing import Any

from moetrace.render.tables import aligned

_HEADINGS = ("cell", "arm", "kernel", "us", "rate", "of limit", "registers", "occupancy")
_WIDEST_FIGURES = ("torch._grouped_mm", "00000.00", "0000 TFLOP/s", "", "", "")
_NUMBERS = range(3, len(_HEADINGS))


class BenchTable:
    """The columns have room for all `cells` and `arms`, so that lines printed one by one line up."""

    def __init__(self, cells: Iterable[str], arms: Iterable[str]) -> None:
        self._room = [_HEADINGS, (max(cells, key=len), max(arms, key=len), *_WIDEST_FIGURES)]

    def heading(self) -> str:
        return aligned(self._room, _NUMBERS)[0]

    def line(self, row: Mapping[str, Any]) -> str:
        """The rate is of reading or of arithmetic, whichever is nearer to its limit."""
        share, rate = max(
            (row["gb_s"] / row["read_limit_gb_s"], f"{row['gb_s']:.0f} GB/s"),
            (row["tflop_s"] / row["arithmetic_limit_tflop_s"], f"{row['tflop_s']:.0f} TFLOP/s"),
        )
        names = (row["name"], row["arm"], " ".join(filter(None, (row["path"], row.get("variant")))))
        speed = (f"{median(row['samples_ns']) / 1000:.2f}", rate, f"{share:.0%}")
        resources = (str(row.get("registers") or "-"), f"{row['occupancy']:.0%}" if row.get("occupancy") else "-")
        return aligned([*self._room, (*names, *speed, *resources)], _NUMBERS)[-1]


def link_lines(link: Mapping[str, Any]) -> list[str]:
    rows = [(f"  from {kind} memory", f"{link[f'{kind}_bytes_s'] / 1e9:.1f} GB/s") for kind in ("pageable", "pinned")]
    return [f"Uploads to {link['device']}, in copies of {link['bytes'] >> 20} MiB", *aligned(rows, right=(1,))]
