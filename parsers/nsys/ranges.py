"""NVTX ranges: their names, their nesting, and the GPU work launched inside them."""

import polars as pl

from moetrace.parsers.nsys.identifiers import Strings, process_of, thread_of
from moetrace.parsers.nsys.tables import Tables, decoded

_RANGE_EVENTS = (59, 60, 70, 71)
_DOMAIN_CREATED = 75
_THREAD = ("pid", "tid")
_LAUNCH = ("pid", "correlation_id")


def read(tables: Tables, strings: Strings) -> pl.DataFrame:
    """Ordered by thread and start, outer ranges first; `id` is the row number. An unclosed range has no duration."""
    numbers = ["start", "end", "eventType", "globalTid", "endGlobalTid", "textId", "domainId"]
    events = tables.read("NVTX_EVENTS", numbers, ["text"])
    texts = events["text"].unique()
    plain = events["text"].replace_strict(texts, decoded(texts), return_dtype=pl.String)
    events = events.with_columns(
        name=strings.resolve(events["textId"]).fill_null(plain), pid=process_of("globalTid"), tid=thread_of("globalTid")
    )
    domains = events.filter(pl.col("eventType") == _DOMAIN_CREATED).select("pid", "domainId", domain="name")
    # A range that was open at exit may end at a raw clock value, far beyond the session.
    session_ns = tables.read("ANALYSIS_DETAILS", ["duration"])["duration"].max() or 2**62
    duration = pl.col("end") - pl.col("start")
    closed = duration.is_between(0, pl.lit(session_ns))
    return (
        events.filter(pl.col("eventType").is_in(_RANGE_EVENTS))
        .drop_nulls(["start", *_THREAD])
        .join(domains.unique(["pid", "domainId"]), on=["pid", "domainId"], how="left")
        .select(
            *_THREAD,
            "domain",
            "name",
            start_ns="start",
            duration_ns=pl.when(closed).then(duration),
            # One that ends on another thread encloses nothing.
            end_ns=pl.when(pl.col("endGlobalTid") != pl.col("globalTid"))
            .then("start")
            .when(closed)
            .then("end")
            .otherwise(2**63 - 1),
        )
        .sort(*_THREAD, "start_ns", "end_ns", descending=[False, False, False, True], maintain_order=True)
        .with_columns(id=pl.int_range(pl.len()))
    )


def attribute(
    ranges: pl.DataFrame, calls: pl.DataFrame, kernels: pl.DataFrame, copies: pl.DataFrame
) -> dict[str, pl.DataFrame]:
    """Work belongs to the ranges around the call that launched it, whenever it ran."""
    if ranges.is_empty():
        return {"ranges": ranges}
    ranges = _nested(ranges)
    calls = calls.select(*_LAUNCH, "tid", "start_ns", "end_ns")
    kernel_calls = _launching_calls(kernels, calls)
    return {
        "ranges": _with_totals(ranges, kernel_calls),
        "kernels": _with_innermost(kernels, kernel_calls, ranges),
        "copies": _with_innermost(copies, _launching_calls(copies, calls), ranges),
    }


def _nested(ranges: pl.DataFrame) -> pl.DataFrame:
    same_thread = pl.all_horizontal(pl.col(key) == pl.col(key).shift() for key in _THREAD)
    parents = ranges.select(pl.when(same_thread).then(pl.col("id") - 1)).to_series()
    ends = ranges["end_ns"]
    while (outside := (ends.gather(parents) < ends).fill_null(False)).any():
        parents = parents.gather(parents).zip_with(outside, parents)
    depths, ancestors = parents.is_not_null().cast(pl.Int64), parents
    while ancestors.count():
        depths, ancestors = depths + depths.gather(ancestors).fill_null(0), ancestors.gather(ancestors)
    return ranges.with_columns(parent_id=parents, depth=depths)


def _launching_calls(work: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """For each row of `work` that has a call, the call's thread and times, in the order of the calls."""

    def keyed(frame: pl.DataFrame) -> pl.DataFrame:
        return frame.with_columns(launch=pl.col("pid") * 2**32 + pl.col("correlation_id")).drop("correlation_id")

    rows = keyed(work.select(*_LAUNCH, "duration_ns")).drop("pid").with_row_index("row")
    found = keyed(calls).join(rows, on="launch", maintain_order="left").drop("launch")
    # A runtime call and the driver call inside it can share an id.
    return found if found["row"].n_unique() == found.height else found.unique("row", keep="first", maintain_order=True)


def _with_innermost(work: pl.DataFrame, calls: pl.DataFrame, ranges: pl.DataFrame) -> pl.DataFrame:
    starts = ranges.select(*_THREAD, "start_ns", "id")
    found = calls.join_asof(starts, on="start_ns", by=_THREAD, check_sortedness=False)["id"]
    while (outside := (ranges["end_ns"].gather(found) < calls["end_ns"]).fill_null(False)).any():
        found = ranges["parent_id"].gather(found).zip_with(outside, found)
    ids = pl.repeat(None, work.height, dtype=pl.Int64, eager=True).scatter(calls["row"], found)
    return work.with_columns(range_id=ids, range=ranges["name"].gather(ids))


def _with_totals(ranges: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """A kernel counts for every range around it. The calls inside a range are consecutive on its thread."""
    calls = calls.sort(*_THREAD, maintain_order=True).with_columns(
        position=pl.int_range(pl.len()), running_ns=pl.col("duration_ns").cum_sum()
    )
    first = calls.select(*_THREAD, "start_ns", first="position", before=pl.col("running_ns") - pl.col("duration_ns"))
    last = calls.select(*_THREAD, "end_ns", last="position", after="running_ns")
    holds_work = pl.col("last") >= pl.col("first")
    return (
        ranges.join_asof(first, on="start_ns", by=_THREAD, strategy="forward", check_sortedness=False)
        .sort("end_ns")
        .join_asof(last, on="end_ns", by=_THREAD, check_sortedness=False)
        .sort("id")
        .with_columns(
            kernels=pl.when(holds_work).then(pl.col("last") - pl.col("first") + 1).otherwise(0),
            gpu_ns=pl.when(holds_work).then(pl.col("after") - pl.col("before")).otherwise(0),
        )
    )
