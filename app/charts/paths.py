"""The layer by width map, linked to the log lines and kernels of the cells that are selected."""

import json
from typing import Any

import altair as alt
import polars as pl

from moetrace.analyses.frames import Frames
from moetrace.analyses.views import cells
from moetrace.charts import style
from moetrace.render import needs, tables
from moetrace.render.shown_text import PLACE, ROUTE, shortened

_TITLE = "Which kernel ran, by layer and width?"
_TABLE_ROWS = 8
_CHARACTER = 6.2  # pixels
_CELL = pl.format("{}/{}", "row", "column")
_WHERE = pl.format("{}, width {}", "layers", "widths")


def path_map(decisions: pl.DataFrame, kernels: pl.DataFrame | None = None) -> style.AnyChart:
    """Draws `capture.decisions`. A click on a cell filters them, and `views.expert_kernels(capture)` if given."""
    if decisions.is_empty():
        return style.absent(_TITLE, needs.EXECUTIONS)
    found = cells.path_map(decisions, cells.expert_kernels(Frames({})) if kernels is None else kernels)
    selected = alt.selection_point(name="cell", fields=["cell"])
    parts = [_map(found.stripes, selected), _lines(found.lines, selected)]
    if found.kernels.height:
        parts.append(_kernels(found.kernels, selected))
    how = "Click a cell to filter the lists below; shift-click for several, double-click for all."
    return style.finished(alt.VConcatChart(vconcat=parts, spacing=18), _TITLE, [how])


def _map(stripes: pl.DataFrame, selected: alt.Parameter) -> alt.LayerChart:
    widths = style.in_order(stripes.sort("column"), "widths")
    cell_width = min(130, (style.WIDTH + 100) // len(widths))
    left, right = (pl.col("column") + (pl.col("stripe") + side) / pl.col("stripes") * 0.96 + 0.02 for side in (0, 1))
    name, room = pl.coalesce("variant", "path", pl.lit("?")), cell_width / pl.col("stripes") // _CHARACTER
    rows = style.data(
        stripes,
        *("layers", "widths", "type", "executions"),
        order=pl.col("row"),
        cell=_CELL,
        left=left,
        right=right,
        middle=(left + right) / 2,
        path=style.PATH,
        kernel=ROUTE,
        label=name.str.head(room.cast(pl.Int64)),
        reason=pl.col("reason").replace("", "-"),
        mean_time=style.spelled("mean_ns"),
    )
    axis = alt.Axis(
        orient="top",
        values=[column + 0.5 for column in range(len(widths))],
        labelExpr=f"{json.dumps(widths)}[floor(datum.value)]",
        labelAngle=-45 if max(map(len, widths)) * _CHARACTER > cell_width else 0,
        tickCount=2 * len(widths),  # or Vega thins the values out
        labelOverlap=False,
        grid=False,
        ticks=False,
        domain=False,
        labelPadding=4,
    )
    scale = alt.Scale(domain=[0, len(widths)], nice=False)
    x = alt.X("left:Q", title="width (tokens in the batch)", scale=scale, axis=axis)
    tooltip = style.tooltips("layers", "widths", "kernel", "type", "reason", ("executions", ","), "mean_time")
    base = alt.Chart(rows).encode(style.rows_axis(rows, "layers"), tooltip=tooltip)
    opacity = alt.when(selected).then(alt.value(1)).otherwise(alt.value(0.3))
    drawn = base.mark_rect(cursor="pointer", stroke="white").encode(
        x, style.colour(rows, "path", style.PATH_COLOURS), x2="right:Q", opacity=opacity
    )
    labels = base.mark_text(fontSize=10, cursor="pointer").encode(x="middle:Q", text="label:N")
    height = alt.Step(26 if stripes["row"].n_unique() <= 12 else 14)
    return alt.LayerChart(layer=[drawn.add_params(selected), labels], width=cell_width * len(widths), height=height)


def _lines(lines: pl.DataFrame, selected: alt.Parameter) -> alt.LayerChart:
    columns = {
        "first logged at": PLACE,
        "cell": _WHERE,
        "node": pl.coalesce("node", "role"),
        "type": pl.col("type"),
        "kernel": ROUTE,
        "reason": pl.col("reason"),
        "executions": pl.col("executions").cast(pl.String),
        "each": pl.when(pl.col("mean_ns").is_not_null()).then(style.spelled("mean_ns")),
    }
    return _table(lines, columns, selected, "Log lines" if lines["line"].count() else "Decisions")


def _kernels(kernels: pl.DataFrame, selected: alt.Parameter) -> alt.LayerChart:
    columns = {
        "kernel": pl.col("kernel"),
        "cell": _WHERE,
        "stage": pl.col("stage"),
        "type": pl.col("type"),
        "registers": pl.col("registers").cast(pl.String),
        "launches": pl.col("launches").cast(pl.String),
        "each": style.spelled("mean_ns"),
        "in all": style.spelled("gpu_ns"),
    }
    return _table(kernels, columns, selected, "Kernels, costliest first")


def _table(rows: pl.DataFrame, columns: dict[str, pl.Expr], selected: alt.Parameter, title: str) -> alt.LayerChart:
    """Vega-Lite has no tables, so each row is one text in a fixed-width font."""
    texts = style.data(rows, **columns)
    padded = []
    for column in (column for column in texts if column.count()):
        words = [column.name, *(shortened(text or "-", 32) for text in column)]
        padded.append(tables.padded(words))
    # SVG would collapse ordinary spaces.
    header, *lines = (line.replace(" ", "\N{NO-BREAK SPACE}") for line in tables.lines(padded))
    listed = rows.select(cell=_CELL).with_columns(text=pl.Series(lines))
    shown = (
        alt.Chart(listed)
        .transform_filter(selected)
        .transform_window(place="row_number()")
        .transform_joinaggregate(total="count()")
        .transform_filter(alt.datum.place <= _TABLE_ROWS + 1)
        .transform_calculate(
            text=f"datum.place > {_TABLE_ROWS} && datum.total > datum.place "
            f"? 'and ' + format(datum.total - {_TABLE_ROWS}, ',') + ' more' : datum.text"
        )
    )
    font: dict[str, Any] = {"align": "left", "x": 0, "font": "monospace", "fontSize": 11}
    y = alt.Y("place:Q", scale=alt.Scale(domain=[_TABLE_ROWS + 1.5, -0.5], nice=False), axis=None)
    head = alt.Chart(pl.DataFrame({"place": [0], "text": [header]})).mark_text(**font, color=style.MUTED)
    layers = [layer.encode(y, text="text:N") for layer in (head, shown.mark_text(**font))]
    heading = alt.Title(title, fontSize=12, offset=2, frame="group")
    return alt.LayerChart(layer=layers, width=style.WIDTH, height=16 * (_TABLE_ROWS + 2), title=heading)
