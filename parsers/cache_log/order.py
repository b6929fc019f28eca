"""Numbers the runs and dumps. No line carries either number, and a dump is spread over two streams."""

import polars as pl

from moetrace.parsers.cache_log.shapes import DUMP_ORDER, PREAMBLE_KINDS, REPEATED_KINDS, STDOUT_KINDS

_KIND = pl.col("kind")
_IN_DUMP = _KIND.is_in(list(DUMP_ORDER))
_ON_STDOUT = _KIND.is_in(STDOUT_KINDS)


def number_runs_and_dumps(lines: pl.DataFrame) -> pl.DataFrame:
    """Adds `run` and `dump`. A timing line gets the dump that follows it; other lines outside dumps get none."""
    streams = _stdout_and_stderr(lines)
    lines = _number_runs(_beside_summaries(lines, by="file") if streams is None else _merged(lines, *streams))
    return _number_dumps(lines)


def _stdout_and_stderr(lines: pl.DataFrame) -> tuple[str, str] | None:
    """The two files of a run whose streams were saved apart, if that is what the input is."""
    files = lines.group_by("file").agg(
        details=_ON_STDOUT.any(), logger=_KIND.is_in(["load", "timing", "summary", "pool", "top_k"]).any()
    )
    with_details, with_logger = files.filter("details")["file"], files.filter("logger")["file"]
    if len(with_details) == len(with_logger) == 1 and with_details[0] != with_logger[0]:
        return with_details[0], with_logger[0]
    return None


def _starts_dump() -> pl.Expr:
    """Over dump lines alone: the order of their kinds goes back, or a kind that is printed once comes again."""
    place = _KIND.replace_strict(DUMP_ORDER, return_dtype=pl.Int8, default=None)
    # Each owner prints its own group, transfer and total lines.
    place = place.clip(lower_bound=DUMP_ORDER["owner"])
    again = (place == place.shift()) & ~_KIND.is_in(REPEATED_KINDS)
    return ((place < place.shift()) | again).fill_null(True)


def _merged(lines: pl.DataFrame, stdout: str, stderr: str) -> pl.DataFrame:
    """Puts each block of detail lines after its summary or, at default verbosity, after its request."""
    lines = lines.sort(pl.col("file") == stdout, "position").with_columns(
        position=pl.int_range(pl.len(), dtype=pl.UInt32), source=pl.col("file").replace(stdout, stderr)
    )
    anchor, spare = ("summary", 0) if (lines["kind"] == "summary").any() else ("timing", 1)  # the dump at shutdown
    moved = _move_blocks(lines, "source", anchor, spare)
    return moved.with_columns(loose=(pl.col("file") == stdout) & ~pl.col("moved"))


def _beside_summaries(lines: pl.DataFrame, by: str) -> pl.DataFrame:
    """Docker and journald read the two streams apart, and may write them out of order."""
    lines = lines.with_columns(source=pl.col(by), loose=False)
    if not lines["kind"].is_in(STDOUT_KINDS).any():
        return lines
    scoped = lines.with_columns(
        scope=((_KIND == "load") | (pl.col(by) != pl.col(by).shift())).fill_null(True).cum_sum()
    )
    return _move_blocks(scoped, "scope", "summary", 0)


def _move_blocks(lines: pl.DataFrame, scope: str, anchor: str, spare: int) -> pl.DataFrame:
    """Moves the nth block of detail lines behind the nth `anchor`, in scopes where their numbers agree."""
    blocks = lines.filter(_ON_STDOUT).select(scope, "position", nth=_starts_dump().cum_sum().over(scope))
    anchors = lines.filter(_KIND.eq(anchor)).select(
        scope, target="position", nth=pl.col("position").cum_count().over(scope), anchors=pl.len().over(scope)
    )
    moves = (
        blocks.with_columns(blocks=pl.col("nth").max().over(scope))
        .join(anchors, on=[scope, "nth"])
        .filter(pl.col("blocks").is_between(pl.col("anchors"), pl.col("anchors") + spare))
    )
    return (
        lines.join(moves.select("position", "target"), on="position", how="left", maintain_order="left")
        .with_columns(moved=pl.col("target").is_not_null())
        .sort(pl.coalesce("target", "position"), "moved", "position", maintain_order=True)
    )


def _number_runs(lines: pl.DataFrame) -> pl.DataFrame:
    counted = ((_KIND == "load") | (pl.col("source") != pl.col("source").shift())).fill_null(True).cum_sum()
    settled = pl.when(~_KIND.is_in(PREAMBLE_KINDS)).then(counted)
    # A file that holds nothing but the command describes the other files.
    run = settled.backward_fill().forward_fill().over("source").forward_fill().backward_fill().fill_null(1)
    return lines.with_columns(run=run).with_columns(pl.col("run").rank("dense").cast(pl.Int64) - 1)


def _number_dumps(lines: pl.DataFrame) -> pl.DataFrame:
    timed = _KIND == "timing"
    lines = lines.with_columns(requests=timed.cum_sum()).with_row_index("row")
    interrupted = (pl.col("requests") != pl.col("requests").shift()) | (pl.col("run") != pl.col("run").shift())
    starts = _starts_dump() | interrupted.fill_null(True)
    dumps = lines.filter(_IN_DUMP).select("row", dump=starts.cum_sum().cast(pl.Int64) - 1)
    lines = lines.join(dumps, on="row", how="left", maintain_order="left")
    following = pl.when(~pl.col("loose")).then("dump").backward_fill().over("run", "requests")
    return lines.with_columns(dump=pl.when(timed).then(following).otherwise("dump"))
