"""The gate funnel, with its what-if control."""

import altair as alt
import polars as pl

from moetrace.analyses.views.funnel import ALL, GROUPED, RECORDED, UNTOLD
from moetrace.charts import layout, style
from moetrace.render import needs

_TITLE = "Which gate stops the grouped kernel?"
_PARTS = {
    "passes": "#A9B4C2",
    "stops here": style.ROSE,
    "not shown by the input": style.PATH_COLOURS["unknown"],
    "ran grouped": style.PATH_COLOURS["mmvq grouped"],
}
_LABELS_WIDTH = 260


def gate_funnel(funnel: pl.DataFrame) -> style.AnyChart:
    """Draws `views.gate_funnel(capture)`. With several scenarios, a menu chooses among them."""
    if funnel.is_empty():
        return style.absent(_TITLE, needs.FUNNEL)
    passed, stopped, code = pl.col("passed"), pl.col("stopped"), pl.col("code")
    rows = style.data(
        funnel.with_columns(label=pl.Series(map(_label, funnel.iter_rows(named=True)))),
        *("scenario", "gate", "code", "passed", "stopped", "label"),
        also_failed_by=pl.col("hidden"),
        basis=pl.col("basis").fill_null("-"),
        order=pl.int_range(pl.len()).over("scenario"),
        end=passed + stopped,
    )
    gates = layout.Rows(rows, "gate", 32 if layout.is_narrow() else 24, 10 if layout.is_narrow() else None)
    rows, width = gates.data, layout.plot_width(gates.margin + (0 if layout.is_narrow() else _LABELS_WIDTH))
    bars = pl.concat(
        [
            rows.with_columns(low=0, high=passed, part=_either(code == GROUPED, "ran grouped", "passes")),
            rows.filter(stopped > 0).with_columns(
                low=passed, high="end", part=_either(code == UNTOLD, "not shown by the input", "stops here")
            ),
        ],
        how="vertical_relaxed",
    )
    y = gates.axis(labelFontWeight="bold" if layout.is_narrow() else "normal")
    axis = alt.Axis(tickCount=5, tickMinStep=1, grid=False)
    counts = alt.X("low:Q", title="executions", scale=alt.Scale(domain=[0, rows["end"][0]], nice=False), axis=axis)
    hidden = alt.Tooltip("also_failed_by:Q", title="stopped earlier, and fail here too", format=",")
    tooltip = [*style.tooltips("gate", "code", ("passed", ","), ("stopped", ",")), hidden, *style.tooltips("basis")]
    colour = style.colour(bars, "part", _PARTS)
    drawn = alt.Chart(bars).mark_bar().encode(counts, y, colour, x2="high:Q", tooltip=tooltip)
    x, dy = (0, 13) if layout.is_narrow() else (width + 8, 0)
    labels = alt.Chart(rows).mark_text(align="left", x=x, dy=dy).encode(y, text="label:N")
    layers = [drawn, labels]
    scenarios = style.in_order(rows, "scenario")
    notes = ["An execution stops at the first gate that it fails."]
    if len(scenarios) > 1:
        menu = alt.binding_select(options=scenarios, name="What if: ")
        chosen = alt.param(name="scenario", value=scenarios[0], bind=menu)
        layers = [layer.transform_filter(alt.datum.scenario == chosen) for layer in layers]
        layers[0] = layers[0].add_params(chosen)
        notes = [f"{notes[0]} Choose a setting below to predict the counts under it."]
    return style.finished(alt.LayerChart(layer=layers, width=width, height=gates.height), _TITLE, notes)


def _either(condition: pl.Expr, then: str, otherwise: str) -> pl.Expr:
    return pl.when(condition).then(pl.lit(then)).otherwise(pl.lit(otherwise))


def _label(row: dict[str, str | int]) -> str:
    if row["code"] == GROUPED:
        return f"{row['passed']:,}: {row['state']}" + ("" if row["scenario"] == RECORDED else " (predicted)")
    doubt = " (suspected)" if row["basis"] == "suspected" else ""
    stopped = f", {row['stopped']:,} {'unknown' if row['code'] == UNTOLD else 'stop'}" if row["stopped"] else ""
    hidden = f"; it would also stop {row['hidden']:,}" if row["hidden"] else ""
    return f"{row['passed']:,}{' pass' * (row['code'] != ALL)}{stopped}{hidden}{doubt}"
