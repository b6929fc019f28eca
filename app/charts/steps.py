"""Steps: how each ran, and the inside of one."""

import altair as alt
import polars as pl

from moetrace import needs
from moetrace.analyses.views.steps import mode_bins
from moetrace.analyses.views.timeline import merged
from moetrace.charts import style
from moetrace.shown_text import PLACE, ROUTE

_MODES = {"eager": style.ALARM, "capture": "#DDCC77", "replay": "#332288", "unknown": style.PALE}
_KINDS = {"copy": "#332288", "host works": "#555555", "host waits": "#E8E2D0"}
_END = pl.col("start_ns") + pl.col("duration_ns")


def step_modes(steps: pl.DataFrame) -> style.AnyChart:
    """Draws `capture.steps`: each step at its width, as eager, capture or replay."""
    title = "Which steps replayed a CUDA graph?"
    if steps.is_empty():
        return style.absent(title, needs.STEPS)
    first, last = pl.col("first"), pl.col("last")
    rows = style.data(
        mode_bins(steps),
        *("widths", "mode", "steps"),
        order=pl.col("column"),
        left=first - 0.45,
        right=last + 0.45,
        step=pl.when(first == last).then(first.cast(pl.String)).otherwise(pl.format("{} to {}", first, last)),
        log_line=pl.col("line").cast(pl.String).fill_null("-"),
    )
    modes = [mode for mode in _MODES if mode != "unknown" or mode in rows["mode"]]
    scale = alt.Scale(domain=[rows["left"].min(), rows["right"].max()], nice=False, zero=False)
    chart = alt.Chart(rows, width=style.WIDTH, height=30 * rows["widths"].n_unique()).mark_rect(strokeWidth=0.8)
    colour = style.colour(rows, "mode", _MODES)
    chart = chart.encode(
        alt.X("left:Q", title="step", scale=scale, axis=alt.Axis(tickMinStep=1, tickCount=12, format=",d", grid=False)),
        style.rows_axis("widths", "width (tokens)", grid=True, tickBand="extent"),
        alt.YOffset("mode:N", scale=alt.Scale(domain=modes)),
        colour,
        alt.Stroke("mode:N", scale=colour["scale"], title=None),  # keeps one step among thousands visible
        x2="right:Q",
        tooltip=style.tooltips("step", "widths", "mode", ("steps", ","), "log_line"),
    )
    return style.finished(chart, title, ["Each width has three rows: eager above, capture, and replay below."])


def timeline(spans: pl.DataFrame) -> style.AnyChart:
    """Draws `views.step_timeline(capture)`. Dragging over the upper strip zooms the lanes."""
    steps, inside = spans.filter(kind="step"), spans.filter(pl.col("kind") != "step")
    if inside.is_empty():
        return style.absent("Inside one step", needs.TRACE)
    whole_step = steps if steps.height else inside
    origin, closes = whole_step.select(pl.min("start_ns"), end=_END.max()).row(0)
    opens = origin - (closes - origin) // 2
    size, unit = style.time_unit(pl.Series([closes - origin]))
    kind, on_host = pl.col("kind"), pl.col("device").is_null()
    rows = style.data(
        merged(inside),
        lane=pl.concat_str(pl.format("GPU {}", "device"), "lane", separator=" ", ignore_nulls=True),
        order=pl.when(on_host).then(-1).otherwise(2 * pl.col("device") + (kind != "execution")),
        start=(pl.col("start_ns").clip(lower_bound=opens) - origin) / size,
        end=(_END.clip(upper_bound=closes) - origin) / size,
        name=pl.when(pl.col("spans") > 1)
        .then(pl.format("{} and {} more", "name", pl.col("spans") - 1))
        .otherwise("name"),
        time=style.spelled("duration_ns"),
        node=pl.col("node").fill_null("-"),
        kernel=pl.when(pl.col("node").is_not_null()).then(ROUTE).fill_null("-"),
        reason=pl.col("reason").fill_null("-"),
        logged_at=PLACE.fill_null("-"),
        path=pl.when(on_host, pl.col("name").str.contains("Synchronize"))
        .then(pl.lit("host waits"))
        .when(on_host)
        .then(pl.lit("host works"))
        .when(kind == "copy")
        .then(kind)
        .when(kind == "graph")
        .then(pl.lit("unknown"))
        .when(pl.col("node").is_null())
        .then(pl.lit(style.OTHER))
        .otherwise(style.PATH),
    )
    zoom = alt.selection_interval(name="zoom", encodings=["x"])
    colour = style.colour(rows, "path", style.PATH_COLOURS | _KINDS)
    base = alt.Chart(rows, width=style.WIDTH).encode(colour, x2="end:Q")
    whole = alt.X(
        "start:Q", title=None, scale=alt.Scale(nice=False, zero=False), axis=alt.Axis(grid=False, tickCount=8)
    )
    strip = base.mark_rect(cursor="col-resize").transform_filter(alt.datum.order >= 0).encode(whole)
    zoomed = alt.Scale(domain=zoom, nice=False, zero=False)
    lanes = base.mark_bar(clip=True, stroke="white", strokeWidth=0.3).encode(
        alt.X("start:Q", title=f"time from the step's first kernel ({unit})", scale=zoomed, axis=alt.Axis(tickCount=8)),
        style.rows_axis("lane"),
        tooltip=style.tooltips("name", "time", "node", "kernel", "reason", "logged_at"),
    )
    parts = [strip.properties(height=18).add_params(zoom), lanes.properties(height=alt.Step(30))]
    notes = ["Drag over the upper strip to zoom, and double-click it to see the whole step."]
    if rows.height < inside.height:
        notes.append(f"Neighbours are merged: {inside.height:,} spans are drawn as {rows.height:,}.")
    title = f"Inside {steps['name'][0]}" if steps.height else "Inside one step"
    return style.finished(alt.VConcatChart(vconcat=parts, spacing=8), title, notes)
