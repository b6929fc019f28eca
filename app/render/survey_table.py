"""A survey as a table for a terminal."""

import sys
import textwrap
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from moetrace.analyses.features import FEATURES
from moetrace.analyses.verdicts import Verdict
from moetrace.analyses.wording import duration
from moetrace.render import tables
from moetrace.safe_text import printable
from moetrace.surveying.result import Survey
from moetrace.surveying.rows import Row, causes

_FIGURES = {
    "executions": "executions",
    "expert_gpu_ns": "expert time",
    "gpu_ns": "GPU time",
    "prompt_tokens_s": "prompt t/s",
    "decode_tokens_s": "generation t/s",
}

Column = list[str]  # the heading, then the cells


def render(survey: Survey, width: int | None = None) -> str:
    """Columns that do not fit in `width` go on below, beside the names again."""
    rows = survey.rows
    read = [row for row in rows if row.error is None]
    shared = _shared(read)
    parts = ["\n".join(tables.lines(block)) for block in _blocks(_columns(read, shared), width)] if read else []
    same = f"The same wherever known: {', '.join(shared)}" * bool(shared)
    notes = textwrap.wrap(printable(same), width or sys.maxsize, break_on_hyphens=False, break_long_words=False)
    notes += [f"Not read: {row.input}: {row.error}" for row in rows if row.error is not None]
    return "\n\n".join(filter(None, [*parts, "\n".join(map(printable, notes))]))


def _settings(row: Row) -> list[str]:
    return [name if name.startswith("-") and not value else f"{name}={value}" for name, value in row.settings.items()]


def _shared(rows: Sequence[Row]) -> list[str]:
    devices = [row.devices for row in rows if row.devices]
    settings = [_settings(row) for row in rows if row.settings_complete or row.settings]
    groups = [known for known in (devices, settings) if len(known) > 1]
    return [word for known in groups for word in known[0] if all(word in words for words in known)]


def _columns(rows: Sequence[Row], shared: Sequence[str]) -> list[Column]:
    """Those in which no capture has news are left out."""
    columns = {"capture": [row.input for row in rows], "settings": [_own_settings(row, shared) for row in rows]}
    for index, feature in enumerate(FEATURES):
        verdicts = [row.verdicts[index] for row in rows]
        if any(verdict.state not in ("unknown", "not_applicable") for verdict in verdicts):
            columns[feature] = [_verdict(verdict) for verdict in verdicts]
    columns |= {heading: [_figure(name, getattr(row, name)) for row in rows] for name, heading in _FIGURES.items()}
    columns["warnings"] = [", ".join(row.warning_codes()) for row in rows]
    return [_padded(heading, cells) for heading, cells in columns.items() if any(cells)]


def _own_settings(row: Row, shared: Sequence[str]) -> str:
    own = [word for word in (*row.devices, *_settings(row)) if word not in shared]
    return ", ".join(own if row.settings_complete else [*own, "others unknown" if row.settings else "unknown"])


def _verdict(verdict: Verdict) -> str:
    codes = ", ".join(blocker.code + "?" * (blocker.basis == "suspected") for blocker in causes(verdict))
    return verdict.state.replace("_", " ") + (codes and f": {codes}")


def _figure(name: str, value: float | None) -> str:
    if value is None:
        return ""
    return duration(value) if name.endswith("_ns") else f"{value:,.{int(name.endswith('_s'))}f}"


def _padded(heading: str, cells: Sequence[str]) -> Column:
    return tables.padded([heading, *(printable(cell) or "-" for cell in cells)], right=heading in _FIGURES.values())


def _blocks(columns: Sequence[Column], width: int | None) -> Iterator[list[Column]]:
    names, *others = columns
    block = [names]
    for column in others:
        if width and len(block) > 1 and cell_len(tables.GAP.join(cells[0] for cells in (*block, column))) > width:
            yield block
            block = [names]
        block.append(column)
    yield block
