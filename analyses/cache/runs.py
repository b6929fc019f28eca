"""Condenses the cache frames to one small record per run, which the verdicts reason over."""

from dataclasses import dataclass, field

import polars as pl

from moetrace.analyses.frames import Frames
from moetrace.analyses.verdicts import Evidence

Places = tuple[Evidence, ...]


@dataclass(frozen=True)
class Total:
    """A counter over a run's dumps. `at` is the line where it is `largest`, and empty if no line prints it."""

    sum: int = 0
    largest: int = 0
    lines: int = 0
    at: Places = ()

    def __bool__(self) -> bool:
        return self.sum > 0

    @property
    def is_zero(self) -> bool:
        """Printed as 0, which a counter that was never printed is not."""
        return self.lines > 0 and self.sum == 0


@dataclass(frozen=True)
class Message:
    """The lines of one kind that say the same thing. `at` is the first."""

    kind: str
    detail: str | None
    count: int | None
    total: int | None
    tensor: str | None
    mib: float | None
    times: int
    at: Places


@dataclass(frozen=True)
class PlanSeen:
    outcome: int | None
    outcome_name: str | None
    reason_name: str | None
    phase: str | None
    rows: int | None
    at: Places


@dataclass
class CacheRun:
    """One life of a process. `run["calls"]` is a counter, and `run.said("fallback")` its messages of that kind."""

    number: int
    generation: str | None = None
    totals: dict[str, Total] = field(default_factory=dict)
    messages: list[Message] = field(default_factory=list)
    plans: list[PlanSeen] = field(default_factory=list)

    def __getitem__(self, counter: str) -> Total:
        return self.totals.get(counter, Total())

    @property
    def is_empty(self) -> bool:
        return not (self.totals or self.plans) and self.messages == self.said("load", "verbosity")

    def said(self, *kinds: str) -> list[Message]:
        return [message for message in self.messages if message.kind in kinds]

    def at(self, *names: str) -> Places:
        """The lines of those counters that are above 0, and the first of each of those kinds of message."""
        places = [self[name].at if self[name] else next((m.at for m in self.said(name)), ()) for name in names]
        return tuple(dict.fromkeys(place for found in places for place in found))

    def number_in(self, *kinds: str) -> int | None:
        """From the first such message: a draft model is loaded after its target."""
        return next((message.count for kind in kinds for message in self.said(kind)), None)


def _named(names: str, prefix: str = "") -> dict[str, pl.Expr]:
    return {prefix + name: pl.col(name) for name in names.split()}


def _in_phase(phase: str, names: str) -> dict[str, pl.Expr]:
    return {f"{phase}_{name}": pl.when(pl.col("phase") == phase).then(name) for name in names.split()}


def _where(column: str, value: str, counter: str) -> pl.Expr:
    return pl.when(pl.col(column) == value).then(counter)


# The first token of a request comes from its prompt.
_DECODED = pl.col("tokens") > 1
_FIELDS = ("tensors", "predicted_experts", "useful_experts", "mincore_sampled", "nonresident_experts")
_COUNTERS: dict[str, dict[str, pl.Expr]] = {
    "cache_requests": {"requests": pl.lit(1), "decoded": _DECODED},
    "cache_dumps": {
        "dumps": pl.lit(1),
        "details": pl.col("has_details"),
        "summaries": pl.col("hits").is_not_null(),
        "caches": pl.col("caches"),
        "lookups": pl.col("hits") + pl.col("misses"),
        "hits": pl.col("hits"),
        "decoded_dumps": _DECODED,
    },
    "cache": _in_phase("decode", "ops overflow_ops unique_max") | _in_phase("prefill", "ops"),
    "cache_grouped": _named(
        "registered covered calls completed fallback host_calls required_unsupported prepare_error finish_error "
        "decode_grouped decode_staged prefill_grouped prefill_staged captures replays prefetch_calls"
    )
    | {"decoded_grouped_dumps": _DECODED},
    "cache_owners": _named("decode_grouped completed prepare_error finish_error prefetch_calls", "owner_")
    | {"owner_fallback": pl.coalesce("decode_legacy", "decode_staged")},
    "cache_fields": {key: _where("key", key, "value") for key in _FIELDS},
    "cache_messages": {"accepted": _where("kind", "drafted", "count"), "drafted": _where("kind", "drafted", "total")},
}


def summarise(frames: Frames) -> list[CacheRun]:
    """In the order of the log, and at least one."""
    runs: dict[int, CacheRun] = {}

    def run_of(number: int) -> CacheRun:
        return runs.setdefault(number, CacheRun(number))

    for number, name, total, largest, lines, file, line in _totals(frames).rows():
        run_of(number).totals[name] = Total(int(total), int(largest), lines, (Evidence(file, line),))
    for number, generation in frames.cache_dumps.select("run", "generation").unique().rows():
        run_of(number).generation = generation
    for number, *fields, file, line in _messages(frames.cache_messages).rows():
        run_of(number).messages.append(Message(*fields, at=(Evidence(file, line),)))  # type: ignore[misc]
    for number, *fields, file, line in _plans(frames.cache_plans).rows():
        run_of(number).plans.append(PlanSeen(*fields, at=(Evidence(file, line),)))  # type: ignore[misc]
    ordered = [runs[number] for number in sorted(runs)]
    return [run for run in ordered if not run.is_empty] or ordered[-1:] or [CacheRun(0)]


def _totals(frames: Frames) -> pl.DataFrame:
    place = ["run", "file", "line"]
    sources: dict[str, pl.DataFrame] = {name: getattr(frames, name) for name in _COUNTERS}
    sources["cache_fields"] = frames.cache_fields.filter(pl.col("key").is_in(_FIELDS))
    values = [
        sources[source]
        .select(*place, *(counter.cast(pl.Float64).alias(name) for name, counter in counters.items()))
        .unpivot(index=place)
        .filter(pl.col("value").is_between(0, 2.0**64))
        for source, counters in _COUNTERS.items()
        if not sources[source].is_empty()
    ]
    if not values:
        return pl.DataFrame()
    value = pl.col("value")
    return (
        pl.concat(values)
        .group_by("run", "variable")
        .agg(value.sum(), value.max().alias("largest"), pl.len(), pl.col("file", "line").get(value.arg_max()))
    )


def _messages(messages: pl.DataFrame) -> pl.DataFrame:
    return (
        messages.filter(pl.col("kind") != "drafted")
        .group_by("run", "kind", "detail", "count", "total", maintain_order=True)
        .agg(pl.col("tensor", "mib").first(), pl.len(), pl.col("file", "line").first())
    )


def _plans(plans: pl.DataFrame) -> pl.DataFrame:
    keys = ["run", "outcome", "outcome_name", "reason_name", "phase", "rows"]
    return plans.unique(keys, keep="first", maintain_order=True).select(*keys, "file", "line")
