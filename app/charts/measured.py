"""Benchmarks: speed-ups with their intervals, and the instrumented kernels' times."""

import altair as alt
import polars as pl

from moetrace import needs
from moetrace.analyses.views import MOST_ROWS
from moetrace.charts import style
from moetrace.shown_text import ROUTE

_VERDICTS = {"faster": "#332288", "slower": style.ALARM, "same": "#555555", "unknown": "#AAAAAA"}
_SHAPES = {"faster": "triangle-right", "slower": "triangle-left", "same": "circle", "unknown": "diamond"}
_MOST_SPEEDUPS = 60
_MOST_PANELS = 9


def speedups(compared: pl.DataFrame) -> style.AnyChart:
    """Draws `comparison.rows`: each speed-up with its 95% interval."""
    title = "Is it faster?"
    timed = compared.filter(pl.col("speedup") > 0).with_row_index("order")
    if timed.is_empty():
        return style.absent(title, needs.SPEEDUPS)
    shown = timed.top_k(_MOST_SPEEDUPS, by=[pl.col("low").is_not_null(), pl.col("speedup").log().abs()]).sort("order")
    several = compared["arm"].n_unique() > 1
    rows = style.data(
        shown,
        *("speedup", "low", "high", "verdict", "arm"),
        order=pl.min("order").over("name") * timed.height + pl.col("order"),
        test=pl.format("{}: {}", "name", "arm") if several else pl.col("name"),
        interval=pl.format("{} to {}", pl.col("low").round(3), pl.col("high").round(3)).fill_null("none: one sample"),
        base=style.spelled("base_ns"),
        new=style.spelled("new_ns"),
    )
    extremes = pl.concat([rows["speedup"], rows["low"], rows["high"], pl.Series([0.98, 1.02])]).drop_nulls().sort()
    wide = extremes[-1] / extremes[0] > 4
    scale = alt.Scale(type="log" if wide else "linear", domain=[extremes[0], extremes[-1]], nice=False, padding=14)
    ticks = style.log_ticks(extremes) if wide else alt.Undefined
    axis = alt.Axis(values=ticks, tickCount=30 if wide else 8, labelExpr="format(datum.value, '~r') + 'x'")
    x = alt.X("speedup:Q", title="speed-up: base time over new time" + ", log scale" * wide, scale=scale, axis=axis)
    colour = style.colour(rows, "verdict", _VERDICTS)
    used = colour["scale"]["domain"]
    shape = alt.Shape("verdict:N", title=None, scale=alt.Scale(domain=used, range=[_SHAPES[name] for name in used]))
    tooltip = style.tooltips("test", "arm", "base", "new", ("speedup", ".3f"), "interval", "verdict")
    base = alt.Chart(rows).encode(style.rows_axis(rows, "test", grid=True), colour, tooltip=tooltip)
    layers = [
        alt.Chart(pl.DataFrame({"speedup": [1.0]})).mark_rule(color=style.INK).encode(x),
        base.mark_rule(strokeWidth=2).encode(x="low:Q", x2="high:Q"),
        base.mark_point(filled=True, size=80, opacity=1).encode(x, shape),
    ]
    notes = ["Right of 1x, the new run is faster. A line is the 95% interval; a single sample has none."]
    notes += [f"The {shown.height} of {timed.height:,} rows that moved most."] if shown.height < timed.height else []
    return style.finished(alt.LayerChart(layer=layers, width=style.WIDTH - 120, height=alt.Step(20)), title, notes)


def kernel_times(benchmarks: pl.DataFrame) -> style.AnyChart:
    """Draws the `benchmarks` of a `moetrace bench` file: time against width for each kernel, shape and type."""
    title = "What does each kernel take, by width?"
    measured = benchmarks.drop_nulls(["path", "width", "sweep"]).filter(~pl.col("control").fill_null(False))
    if measured.is_empty():
        return style.absent(title, needs.BENCH)
    panels = style.in_order(measured, "sweep")
    shown = measured.filter(pl.col("sweep").is_in(panels[:_MOST_PANELS])).with_columns(kernel=ROUTE)
    shown = shown.sort(pl.col("arm") != "base", maintain_order=True)
    shown = shown.unique(["sweep", "width", "kernel"], keep="first", maintain_order=True).head(MOST_ROWS)
    rows = style.data(
        shown,
        *("sweep", "width", "kernel", "arm", "gpu"),
        path=style.PATH,
        microseconds=pl.col("time_ns") / 1000,
        time=style.spelled("time_ns"),
        GB_per_s=pl.col("rate"),
        of_the_read_limit=pl.col("rate") / pl.col("read_limit_gb_s"),
    )
    # The variants of MMVQ share its colour and differ in their marks.
    paths = dict(rows.select("kernel", "path").unique().sort("kernel").iter_rows())
    colour = style.colour(rows, "kernel", {kernel: style.PATH_COLOURS[path] for kernel, path in paths.items()})
    figures = (("width", ","), "time", ("GB_per_s", ",.0f"), ("of_the_read_limit", ".0%"))
    base = alt.Chart(rows).encode(
        style.width_axis(rows["width"]),
        style.time_axis(rows, "microseconds", "time (us, log scale)"),
        colour,
        tooltip=style.tooltips("kernel", "arm", *figures, "gpu"),
    )
    marks = base.mark_point(filled=True, size=55, opacity=1, stroke=style.INK, strokeWidth=0.4)
    layers = [base.mark_line(), marks.encode(alt.Shape("kernel:N", title=None, scale=alt.Scale(domain=list(paths))))]
    panel = alt.Facet("sweep:N", title=None, header=alt.Header(labelFontSize=12))
    chart = alt.LayerChart(layer=layers, width=220, height=190).facet(panel, columns=3)
    notes = [f"Our kernels, not llama.cpp's, on {', '.join(rows['gpu'].fill_null('an unnamed GPU').unique().sort())}."]
    notes += [f"{_MOST_PANELS} of {len(panels)} shapes and types."] if len(panels) > _MOST_PANELS else []
    return style.finished(chart, title, notes)
