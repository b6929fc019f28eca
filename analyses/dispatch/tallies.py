"""Counts and phrases over rows of `decisions`, which the verdicts share."""

import polars as pl

from moetrace.analyses.dispatch.context import Context
from moetrace.analyses.verdicts import Basis, Blocker
from moetrace.analyses.wording import listed

NODE_TRACING = "--cuda-graph-trace=node"
HOW_TO_RECORD = (
    "Record with `moetrace record --out DIR -- COMMAND`, or set DFLASH_MMID_TELEMETRY=1 (LUCE_MMID_TELEMETRY=1 in "
    f"newer builds) and keep stderr. Upstream prints no telemetry: use `nsys profile -t cuda,nvtx {NODE_TRACING}`."
)


def values(rows: pl.DataFrame, column: str, noun: str | None = None) -> str:
    """Such as "layers 1 and 3"; empty if the rows do not tell."""
    found = rows[column].drop_nulls().unique().sort()
    if noun is None or found.is_empty():
        return listed(found)
    return f"{noun}{'s' * (len(found) > 1)} {listed(found)}"


def in_layers(rows: pl.DataFrame) -> str:
    layers = rows["layer"].drop_nulls().n_unique()
    return f" ({layers} layers)" if layers > 3 else f" ({values(rows, 'layer', 'layer')})" if layers else ""


def count(rows: pl.DataFrame) -> int:
    return int(rows["executions"].sum())


def blocker(
    code: str, basis: Basis, text: tuple[str, str], rows: pl.DataFrame, context: Context, *, expected: bool, line: str
) -> Blocker:
    """`text` is the title and the advice; `rows` are the decisions it blocks; `line` is the column to cite."""
    timed = int(rows["timed_executions"].sum())
    cited = rows.select("file", line=pl.coalesce(line, "line", "mmvq_line")).drop_nulls().head(1)
    return Blocker(
        code,
        basis,
        *text,
        expected=expected,
        executions=count(rows),
        timed_executions=timed,
        gpu_ns=int(rows["gpu_ns"].sum()) if timed else None,
        evidence=context.evidence(*(cited.row(0) if cited.height else (None, None))),
    )
