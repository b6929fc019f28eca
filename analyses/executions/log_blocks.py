"""Cuts a log's telemetry into blocks, one for each step. ggml prints no step number, so the cuts follow from order."""

import polars as pl

_GRAPH, _DISPATCH, _MMVQ = 0, 1, 2
_EVENT = pl.col("event")
_LONGEST_NAMELESS_STEP = 256


def traits(kinds: pl.DataFrame) -> pl.DataFrame:
    """What the cuts need of each kind of line. Within a step, `rank` never falls; it is odd for a down."""
    is_down = pl.col("name").str.contains("down") | (pl.col("ne11") > 1)
    number = pl.col("name").str.extract(r"([0-9]{1,8})[^0-9]*$").cast(pl.Int32).fill_null(0)
    return kinds.select(
        _EVENT.replace_strict({"graph": _GRAPH, "dispatch": _DISPATCH, "mmvq": _MMVQ}, default=None).cast(pl.Int8),
        rank=pl.when(_EVENT != "mmvq").then(number * 2 + is_down.cast(pl.Int32)),
        name=pl.col("name").rank("dense"),
        width=pl.col("width").cast(pl.Int32),
        announces_mmvq=(pl.col("path") == "mmvq").fill_null(False),
    )


def step_starts(marks: pl.DataFrame, of_kind: pl.DataFrame, layers: int | None) -> tuple[pl.Series, bool]:
    """Whether each line starts a step, and whether some of that is an estimate."""
    if "step" in marks and not marks["step"].has_nulls():
        return marks["step"].ne_missing(marks["step"].shift()), False
    lines = of_kind.select("event", "rank", "name", "announces_mmvq")[marks["kind"]].hstack(marks.select("kind", "run"))
    is_graph = lines["event"] == _GRAPH
    if not is_graph.any():
        return _dispatch_starts(lines, of_kind, layers)
    starts = _graph_starts(lines)
    scanned = lines["run"].is_in(lines["run"].filter(is_graph).unique().implode())
    if scanned.all():
        return starts, False
    unscanned, estimated = _dispatch_starts(lines.filter(~scanned), of_kind, layers)
    return starts.scatter((~scanned).arg_true(), unscanned), estimated


def launch_starts(marks: pl.DataFrame, of_kind: pl.DataFrame) -> pl.Series:
    """Every line but the mmvq line of a dispatch line: the only cuts left when writers interleave."""
    return of_kind[marks["kind"]].select((_EVENT != _MMVQ) | _is_fused()).to_series()


def _is_fused() -> pl.Expr:
    return (_EVENT == _MMVQ) & ~pl.col("announces_mmvq").shift(fill_value=False)


def _graph_starts(lines: pl.DataFrame) -> pl.Series:
    """Replays print their graph lines back to back: a step starts where the names start again."""
    kind, is_graph = pl.col("kind"), _EVENT == _GRAPH
    after_launch = is_graph & ~is_graph.shift(fill_value=False)
    first_of_run = pl.col("run") != pl.col("run").shift()
    restarts = (pl.col("rank") < pl.col("rank").shift()) | kind.is_in(
        kind.filter(after_launch & ~_is_first_line()).unique().implode()
    )
    repeated = lines.select(is_graph & (kind == kind.shift())).to_series().fill_null(False)
    starts = lines.select((after_launch | first_of_run | (is_graph & restarts)).fill_null(True)).to_series()
    if not repeated.any():
        return starts
    # One node many times over, as test-backend-ops builds it: its shortest stretch is one step.
    stretches = lines.select("kind", stretch=(~repeated).cum_sum()).with_columns(length=pl.len().over("stretch"))
    at_period = pl.int_range(pl.len()).over("stretch") % pl.min("length").over("kind") == 0
    return stretches.select(at_period).to_series().zip_with(repeated, starts)


def _is_first_line() -> pl.Expr:
    """The first line proves no start, since the log may begin in mid-step."""
    return pl.int_range(pl.len(), dtype=pl.UInt32) == 0


def _dispatch_starts(lines: pl.DataFrame, of_kind: pl.DataFrame, layers: int | None) -> tuple[pl.Series, bool]:
    def before(column: str) -> pl.Expr:
        return pl.col(column).forward_fill().shift()

    restarts = ((pl.col("rank") < before("rank")) | (pl.col("name") == before("name"))).fill_null(False)
    restart, fused = lines.select(restart=restarts, fused=_is_fused()).get_columns()
    # A fused gate and up has no name, and belongs with the down that follows it.
    early = restart & fused.shift(fill_value=False) & (lines["rank"] % 2 == 1).fill_null(False)
    starts = (restart & ~early) | early.shift(-1, fill_value=False)
    if not (fused & fused.shift(1) & fused.shift(2)).any():
        return starts, False
    return starts | _nameless_starts(fused, of_kind["width"].gather(lines["kind"]), layers), True


def _nameless_starts(fused: pl.Series, width: pl.Series, layers: int | None) -> pl.Series:
    """Where every node is fused, no line has a name. A layer then prints two lines."""
    continues = (fused & fused.shift() & (width == width.shift())).fill_null(False)
    stretches = (~continues).cum_sum().to_frame("stretch").with_columns(length=pl.len().over("stretch"))
    long = pl.col("length") > 2
    shortest = stretches.filter(long).select(pl.min("length").clip(upper_bound=_LONGEST_NAMELESS_STEP)).item()
    period = 2 * layers if layers else shortest or 1
    return stretches.select(long & (pl.int_range(pl.len()).over("stretch") % period == 0)).to_series()


def blocks(marks: pl.DataFrame, starts: pl.Series) -> pl.DataFrame:
    """`first_row`, `rows` and `run` of each block, and a `pattern` that is equal for blocks of equal lines."""
    starts = starts | marks["run"].ne_missing(marks["run"].shift())
    first = starts.arg_true()
    position = pl.int_range(marks.height, dtype=pl.UInt32, eager=True) - first.gather(starts.cum_sum() - 1)
    running = (position.cast(pl.UInt64) * 2**32 + marks["kind"]).hash().cum_sum()  # wraps around
    after = first.shift(-1, fill_value=marks.height)
    up_to_end = running.gather(after - 1)
    return pl.DataFrame(
        {
            "first_row": first,
            "rows": after - first,
            "run": marks["run"].gather(first),
            "pattern": up_to_end - up_to_end.shift(fill_value=0),
        }
    )
