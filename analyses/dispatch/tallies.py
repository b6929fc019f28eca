"""Counts and phrases over rows of `decisions`, which the verdicts share."""

import polars as pl

from moetrace.analyses.run import Run
from moetrace.analyses.verdicts import Basis, Blocker
from moetrace.analyses.wording import listed

NODE_TRACING = "--cuda-graph-trace=node"


def how_to_record(run: Run) -> str:
    if run.has("grouped"):
        switch = run.spelled("MMID_TELEMETRY", "1")
        return f"Record with `moetrace record --out DIR -- COMMAND`, or set {switch} and keep stderr."
    return "`moetrace record --out DIR -- COMMAND` takes a trace, which does."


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
    code: str, basis: Basis, text: tuple[str, str], rows: pl.DataFrame, run: Run, *, expected: bool, line: str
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
        evidence=run.evidence(*(cited.row(0) if cited.height else (None, None))),
    )
