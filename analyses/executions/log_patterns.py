"""The distinct blocks of a log, each worked out once."""

from collections.abc import Sequence

import polars as pl

from moetrace.analyses.executions.log_template import Template, read_block
from moetrace.parsers.schemas import DECISION

_OFFSETS = dict.fromkeys(("template", "launch_offset", "mmvq_offset", "graph_offset"), pl.UInt32())
_TEMPLATE = pl.Schema(
    {name: dtype for name, dtype in DECISION.items() if name not in ("mode", "source")}
    | {"device": pl.Int64()}
    | _OFFSETS
)
_PATTERN = pl.Schema(
    {"pattern": pl.UInt64(), "template": pl.UInt32(), "shape": pl.Int64(), "executions": pl.Int64()}
    | {"width": pl.Int64(), "launched": pl.Boolean(), "irregular": pl.Boolean()}
)


def read_patterns(blocks: pl.DataFrame, marks: pl.DataFrame, kinds: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A row for each pattern, and a row for each execution of its `template`."""
    events, prints_mmvq = kinds.rows(named=True), "mmvq" in kinds["event"]
    shapes: dict[object, int] = {}
    patterns, executions = [], []
    distinct = blocks.unique("pattern", keep="first", maintain_order=True).select("pattern", "first_row", "rows")
    for number, (pattern, first, rows) in enumerate(distinct.iter_rows()):
        block = [events[kind] for kind in marks["kind"].slice(first, rows)]
        template = read_block(block, prints_mmvq=prints_mmvq, ends_log=first + rows == marks.height)
        shape = shapes.setdefault(_shape(block, template), len(shapes))
        width = max((row["width"] for row in template.executions), default=None)
        patterns.append(
            (pattern, number, shape, len(template.executions), width, template.launched, template.irregular)
        )
        executions += [row | {"template": number} for row in template.executions]
    return pl.DataFrame(patterns, _PATTERN, orient="row"), pl.DataFrame(executions, _TEMPLATE)


def _shape(block: Sequence[dict[str, object]], template: Template) -> object:
    scanned = tuple((line["name"], line["type"], line["width"]) for line in block if line["event"] == "graph")
    return scanned or tuple((row["node"], row["type"], row["width"]) for row in template.executions)
