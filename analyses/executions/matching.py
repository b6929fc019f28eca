"""Decides which logged execution is which traced one."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl

from moetrace.analyses.executions import alignment
from moetrace.rules.ggml_types import TYPES
from moetrace.rules.ladder import PATHS, VARIANTS

_FIRST_CHARACTER = 0x10000  # above the surrogates


@dataclass
class Matches:
    """`pairs` holds `log_row` and `trace_row`; `runs` the run of each process that was matched."""

    pairs: list[pl.DataFrame] = field(default_factory=list)
    runs: dict[int, int] = field(default_factory=dict)
    ambiguous: bool = False


def comparable(logged: pl.DataFrame, traced: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The executions that both sides can show, with a `kind` made of what both can tell of them."""
    logged = logged.filter(pl.col("path").is_in(PATHS))
    silent = pl.col("fused") & (pl.col("path") != "mmvq")  # seen in a log only through its graph lines
    if logged.filter(silent).is_empty():
        traced = traced.filter(~silent.fill_null(False))
    decoded = pl.col("path") != "sync_fallback"
    knowable = {
        "type": (decoded, pl.col("type").is_in(list(TYPES))),
        "width": (decoded, pl.col("width").is_not_null()),
        "variant": (pl.col("path") == "mmvq", pl.col("variant").is_in(VARIANTS)),
        "fused": (decoded, pl.col("fused").is_not_null()),
    }
    parts = [
        pl.when(applies).then(name).alias(name)
        for name, (applies, known) in knowable.items()
        if all(
            (side.filter(applies).select(known.fill_null(False).mean()).item() or 0) > 0.95
            or side.filter(applies).is_empty()
            for side in (logged, traced)
        )
    ]
    kind = pl.struct("path", *parts).hash()
    return logged.with_columns(kind=kind), traced.with_columns(kind=kind)


def by_order(logged: pl.DataFrame, traced: pl.DataFrame) -> Matches:
    """Gives each process the first run that fits it."""
    runs = {run: rows for (run,), rows in logged.partition_by("run", as_dict=True).items()}
    matches = Matches()
    for process in sorted(traced.partition_by("pid"), key=lambda rows: rows.select(pl.min("start_ns")).item() or 0):
        for run, rows in runs.items():
            if found := _fitted(rows, process):
                matches.pairs.append(found[0])
                matches.ambiguous |= found[1]
                matches.runs[process["pid"][0]] = run
                del runs[run]
                break
    return matches


def _fitted(logged: pl.DataFrame, traced: pl.DataFrame) -> tuple[pl.DataFrame, bool] | None:
    by_id = _by_id(logged, traced)
    if by_id is not None:
        return (by_id, False) if by_id.height else None
    for log_rows, trace_rows, found in _attempts(logged, traced):
        if found:
            pairs = found.pairs()
            rows = {
                "log_row": log_rows["log_row"].gather(pairs["log"]),
                "trace_row": trace_rows["trace_row"].gather(pairs["trace"]),
            }
            return pl.DataFrame(rows), found.ambiguous
    return None


def _by_id(logged: pl.DataFrame, traced: pl.DataFrame) -> pl.DataFrame | None:
    """None where ids cannot do the work; no rows where they show another run."""
    if logged["own_id"].has_nulls() or traced["own_id"].has_nulls() or traced["own_step"].has_nulls():
        return None
    pairs = logged.join(traced, on=["own_id", "own_step"], maintain_order="left").unique("log_row", maintain_order=True)
    agrees = (pairs["kind"] == pairs["kind_right"]).all() and pairs["trace_row"].is_unique().all()
    return pairs.select("log_row", "trace_row").filter(agrees)


def _attempts(
    logged: pl.DataFrame, traced: pl.DataFrame
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame, alignment.Alignment | None]]:
    yield logged, traced, alignment.contained(*_spelled(logged, traced, mark_steps=True))
    plain = _spelled(logged, traced, mark_steps=False)
    yield logged, traced, alignment.contained(*plain)
    if traced["hides_graphs"].any():
        # A capture that is never replayed looks eager in a log, and has no kernels here.
        logged, traced = logged.filter(mode="eager"), traced.filter(mode="eager")
        plain = _spelled(logged, traced, mark_steps=False)
        yield logged, traced, alignment.contained(*plain) or alignment.resynchronised(*plain, log_may_skip=True)
    else:
        yield logged, traced, alignment.resynchronised(*plain)


def _spelled(logged: pl.DataFrame, traced: pl.DataFrame, *, mark_steps: bool) -> tuple[str, str]:
    """Marking the end of each step fixes the layer where a trace starts in mid-step."""
    ends_step = pl.col("step").ne_missing(pl.col("step").shift(-1)) if mark_steps else pl.lit(False)
    # A log can miss that a step was a capture, and a trace without API calls that it was a replay.
    mode = pl.col("mode").ne_missing("eager") if traced["mode"].has_nulls() else pl.col("mode").eq_missing("replay")
    symbol = pl.struct("kind", mode, ends_step.alias("ends_step")).hash()
    sides = [side.select(symbol).to_series() for side in (logged, traced)]
    symbols = pl.concat(sides).unique()
    characters = pl.Series([chr(_FIRST_CHARACTER + index % 0x100000) for index in range(len(symbols))], dtype=pl.String)
    log, trace = (
        side.replace_strict(symbols, characters, return_dtype=pl.String).str.join().item() if len(side) else ""
        for side in sides
    )
    return log, trace
