"""One side of a comparison, and the things that it timed, named so that the sides can be matched."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from moetrace.analyses.benchmark_rows import parameters_of, steady_samples, varying_names
from moetrace.analyses.costs.summaries import hides_graph_kernels
from moetrace.analyses.costs.sweeps import MIN_STEPS, usual_steps
from moetrace.analyses.frames import Frames

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Arm:
    """A whole capture, or with `part` the benchmark rows of one variant in a file that holds several."""

    name: str
    frames: Frames
    part: str | None = None

    def benchmark_rows(self) -> list[dict[str, Any]]:
        rows = self.frames.benchmarks
        if self.part is not None:
            rows = rows.filter(pl.col("arm") == self.part).with_columns(arm=None)
        return rows.to_dicts()


@dataclass
class Timing:
    """What one arm measured under one name. `rows` are the benchmark rows behind it, if any."""

    samples: list[float] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)


def timings(arms: Sequence[Arm]) -> list[dict[str, Timing]]:
    """Per arm, everything it timed. A name holds just enough to tell the rows of every arm apart."""
    benchmarks, steps = [arm.benchmark_rows() for arm in arms], [compared_steps(arm.frames) for arm in arms]
    settings = {name for rows in benchmarks for name in _telling_settings(rows)}
    qualifiers = step_qualifiers(steps)
    found = []
    for arm, rows, traced in zip(arms, benchmarks, steps, strict=True):
        named = _benchmark_timings(rows, settings)
        if arm.part is None:
            named |= dict(_step_timings(traced, qualifiers) if traced.height else _kernel_total(arm.frames))
            named |= {} if rows else dict(_printed_timings(arm.frames))  # a benchmark's totals mix all its tests
        found.append(named)
    return found


def setup_of(row: Row) -> dict[str, str]:
    named = {name: row[name] for name in ("arm", "model", "backend", "gpu", "build") if row[name]}
    return named | parameters_of(row)


def _telling_settings(rows: Sequence[Row]) -> Iterator[str]:
    by_test = defaultdict(list)
    for row in rows:
        by_test[row["test"]].append(setup_of(row))
    for setups in by_test.values():
        varying = varying_names(setups)
        if "arm" in varying and len({setup.get("arm") for setup in setups}) == len(setups):
            varying = {"arm"}
        yield from varying - ({"model_filename"} if "model" in varying else set())


def _benchmark_timings(rows: Sequence[Row], settings: set[str]) -> dict[str, Timing]:
    """A test that was run again adds its samples; without samples, each run is one."""
    named: dict[str, Timing] = defaultdict(Timing)
    for row in rows:
        setup = setup_of(row)
        timing = named[" ".join([row["test"], *(f"{name}={setup[name]}" for name in sorted(settings & setup.keys()))])]
        timing.rows.append(row)
        timing.samples += steady_samples(row["samples_ns"] or [])
    return dict(named)


def compared_steps(frames: Frames) -> pl.DataFrame:
    """The kinds of step that recur, if any do. The others mostly time the loading of kernels."""
    steps = usual_steps(frames).with_columns(recurs=pl.len().over("device", "matrices", "width") >= MIN_STEPS)
    return steps.filter(pl.col("recurs") | ~pl.col("recurs").any())


def step_qualifiers(steps: Sequence[pl.DataFrame]) -> list[str]:
    """The columns, besides the width, that some arm needs to tell its kinds of step apart."""
    return [
        column
        for column in ("device", "matrices")
        if any((frame.group_by("width").agg(pl.col(column).n_unique())[column] > 1).any() for frame in steps)
    ]


def _step_timings(steps: pl.DataFrame, qualifiers: list[str]) -> Iterator[tuple[str, Timing]]:
    words = {"width": "width {}", "device": "GPU {}", "matrices": "{} expert matrices"}
    keys = ["width", *qualifiers]
    for title, column in (("step", "span_ns"), ("expert matmuls", "moe_ns")):
        kinds = steps.filter(pl.col(column) > 0).group_by(keys).agg(pl.col(column).sort_by("start_ns")).sort(keys)
        for *values, samples in kinds.rows():
            name = ", ".join([title, *(words[key].format(value) for key, value in zip(keys, values, strict=True))])
            yield name, Timing(steady_samples(samples))


def _printed_timings(frames: Frames) -> Iterator[tuple[str, Timing]]:
    """Each request that llama.cpp timed is a sample. Only prompts of one length are alike."""
    requests = frames.timings.filter(pl.col("time_ms") > 0, pl.col("time_ms").is_finite(), pl.col("tokens") > 0)
    time_ns, decode = pl.col("time_ms") * 1e6, pl.col("phase") == "decode"
    named = requests.filter(pl.col("phase").is_in(["prompt", "decode"])).select(
        name=pl.when(decode)
        .then(pl.lit("generation, per token"))
        .otherwise(pl.format("prompt of {} tokens", "tokens")),
        time_ns=pl.when(decode).then(time_ns / pl.col("tokens")).otherwise(time_ns),
    )
    for name, samples in named.group_by("name", maintain_order=True).agg("time_ns").rows():
        yield name, Timing(steady_samples(samples))


def _kernel_total(frames: Frames) -> Iterator[tuple[str, Timing]]:
    total_ns = frames.kernels["duration_ns"].sum() or frames.kernel_summary["total_ns"].sum()
    if total_ns and not hides_graph_kernels(frames):
        yield "all kernels", Timing([float(total_ns)])
