"""The rows of benchmark tables, named so that two arms can be matched."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from moetrace.analyses.benchmark_rows import parameters_of, steady_samples, varying_names
from moetrace.analyses.comparison.arms import Row, Timing, Timings
from moetrace.analyses.sweeps.measurements import parts_of
from moetrace.rules.benchmark_tools import SWEEP_BENCH


def table_timings(tables: Sequence[Sequence[Row]]) -> list[Timings]:
    """For the rows of each run. A name holds just enough to tell the rows of every run apart."""
    if uneven := uneven_phases(tables):
        tables = [[_per_token(row) if _swept_phase(row) in uneven else row for row in rows] for rows in tables]
    settings = {name for rows in tables for name in _telling_settings(rows)}
    return [_timings(rows, settings) for rows in tables]


def uneven_phases(tables: Sequence[Sequence[Row]]) -> set[str]:
    """sweep-bench takes its lengths from `-ub`, so those of two runs differ whenever that does."""
    lengths = [{parts_of(row["test"])[:2] for row in rows if _swept_phase(row)} for rows in tables]
    return {phase for own in lengths for other in lengths if other for phase, _ in own - other if phase}


def setup_of(row: Row) -> dict[str, str]:
    named = {name: row[name] for name in ("arm", "model", "backend", "gpu", "build") if row[name]}
    return named | parameters_of(row)


def _swept_phase(row: Row) -> str | None:
    return parts_of(row["test"])[0] if row["tool"] == SWEEP_BENCH else None


def _per_token(row: Row) -> Row:
    """A table that was pasted without its banner still shows its ubatch."""
    phase, tokens, depth, _ = parts_of(row["test"])
    if phase == "prompt" and "n_ubatch" not in parameters_of(row):
        row = {**row, "parameters": [*(row["parameters"] or ()), {"name": "n_ubatch", "value": str(tokens)}]}
    return {**row, "test": f"{phase}, per token @ d{depth}", "time_ns": 1e9 / row["rate"], "phase": phase}


def _telling_settings(rows: Sequence[Row]) -> Iterator[str]:
    by_test = defaultdict(list)
    for row in rows:
        by_test[row["test"]].append(setup_of(row))
    for setups in by_test.values():
        varying = varying_names(setups)
        if "arm" in varying and len({setup.get("arm") for setup in setups}) == len(setups):
            varying = {"arm"}
        yield from varying - ({"model_filename"} if "model" in varying else set())


def _timings(rows: Sequence[Row], settings: set[str]) -> Timings:
    """A test that was run again adds its samples; without samples, each run is one."""
    named: Timings = defaultdict(Timing)
    for row in rows:
        setup = setup_of(row)
        timing = named[" ".join([row["test"], *(f"{name}={setup[name]}" for name in sorted(settings & setup.keys()))])]
        timing.rows.append(row)
        timing.samples += steady_samples(row["samples_ns"] or [])
        if row["rate_unit"] == "t/s":
            timing.phase, timing.tokens = (
                row.get("phase") or parts_of(row["test"])[0],
                row["rate"] * row["time_ns"] / 1e9,
            )
    return dict(named)
