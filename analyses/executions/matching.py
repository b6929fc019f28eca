"""Decides which logged execution is which traced one."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl

from moetrace.analyses.executions import alignment
from moetrace.rules.cuda.ladder import PATHS, VARIANTS
from moetrace.rules.ggml_types import TYPES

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


def doubled(logged: pl.DataFrame, traced: pl.DataFrame, matches: Matches) -> pl.Series:
    """The `log_row`s that went unmatched in the same gap as traced executions, and so are most likely those again."""
    pairs = pl.concat(matches.pairs)
    run = pl.col("pid").replace_strict(matches.runs, default=None, return_dtype=pl.Int64)
    gap = pl.col("matched").forward_fill().over("run").fill_null(-1).alias("gap")

    def unmatched(rows: pl.DataFrame, key: str) -> pl.DataFrame:
        rows = rows.join(pairs.select(key, matched="log_row"), on=key, how="left", maintain_order="left")
        return rows.with_columns(gap).filter(pl.col("matched").is_null())

    in_trace = unmatched(traced.with_columns(run=run), "trace_row").drop_nulls("first").group_by("run", "gap").len()
    in_log = unmatched(logged, "log_row").join(in_trace, on=["run", "gap"], maintain_order="left")
    distance = pl.when(pl.col("gap") < 0).then(pl.int_range(pl.len()).reverse()).otherwise(pl.int_range(pl.len()))
    return in_log.filter(distance.over("run", "gap") < pl.col("len"))["log_row"]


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
    """From the strictest way of lining the two up to the most lenient."""
    readings = list(_readings(logged, traced))
    for mark_steps in (True, False):
        for sides in readings:
            yield *sides, alignment.contained(*_spelled(*sides, mark_steps=mark_steps))
    # A log that starts inside a capturing step cannot fill in that step's replays, which leaves a gap after it.
    rest = logged.filter(pl.col("step") != pl.first("step"))
    yield rest, readings[0][1], alignment.contained(*_spelled(rest, readings[0][1], mark_steps=False))
    if not logged["graph_line"].count():  # without its graph lines, a log lacks the replays
        walked = traced.filter(pl.col("mode") != "replay")
        yield logged, walked, alignment.contained(*_spelled(logged, walked, mark_steps=False))
    if traced["hides_graphs"].any():
        # A capture that is never replayed looks eager in a log, and has no kernels here.
        logged, traced = logged.filter(mode="eager"), traced.filter(mode="eager")
        plain = _spelled(logged, traced, mark_steps=False)
        yield logged, traced, alignment.contained(*plain) or alignment.resynchronised(*plain, log_may_skip=True)
    else:
        yield *readings[-1], alignment.resynchronised(*_spelled(*readings[-1], mark_steps=False))


def _readings(logged: pl.DataFrame, traced: pl.DataFrame) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Where the trace cannot tell a graph's first launch from a replay, both are tried."""
    mode = pl.col("mode")
    if traced["mode"].has_nulls():
        yield logged, traced.with_columns(mode.fill_null("replay"))
        yield logged, traced.with_columns(mode.fill_null("capture"))
        logged, traced = (
            side.with_columns(mode.fill_null("replay").replace("capture", "replay")) for side in (logged, traced)
        )
    yield logged, traced


def _spelled(logged: pl.DataFrame, traced: pl.DataFrame, *, mark_steps: bool) -> tuple[str, str]:
    """Marking the end of each step fixes the layer where a trace starts in mid-step."""
    ends_step = pl.col("step").ne_missing(pl.col("step").shift(-1)) if mark_steps else pl.lit(False)
    is_replay = pl.col("mode").eq_missing("replay")  # a log can miss that a step was a capture
    symbol = pl.struct("kind", is_replay, ends_step.alias("ends_step")).hash()
    sides = [side.select(symbol).to_series() for side in (logged, traced)]
    symbols = pl.concat(sides).unique()
    characters = pl.Series([chr(_FIRST_CHARACTER + index % 0x100000) for index in range(len(symbols))], dtype=pl.String)
    log, trace = (
        side.replace_strict(symbols, characters, return_dtype=pl.String).str.join().item() if len(side) else ""
        for side in sides
    )
    return log, trace
