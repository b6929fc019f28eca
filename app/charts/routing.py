"""Which experts the tokens choose."""

import altair as alt
import polars as pl

from moetrace.analyses.views.routing import expert_loads
from moetrace.charts import layout, style
from moetrace.render import needs

_LOADS = {0: "#3B6FB6", 1: "#E8E4DC", 2: "#E8A04C", 4: "#C2353F"}


def routing_map(routes: pl.DataFrame) -> style.AnyChart:
    """Draws `capture.routing`, or any frame with `layer` and `expert`: each layer's experts, busiest first."""
    title = "Do some experts get most of the tokens?"
    if routes.is_empty():
        return style.absent(title, needs.ROUTING)
    loads = expert_loads(routes)
    rows = style.data(
        loads,
        *("first", "end", "ranks", "load", "share"),
        layer=pl.col("layers"),
        order=pl.col("row"),
        experts=pl.col("experts").fill_null("-"),
        with_the_busier_ones=pl.col("running_share"),
    )
    step = 22 if rows["layer"].n_unique() <= 12 else 13
    layers = layout.Rows(rows, "layer", step, step)
    experts, width = rows["end"].sort()[-1], layout.plot_width(layers.margin + 20)
    labels = "datum.value + (datum.value == 4 ? 'x or more' : 'x')"
    legend = alt.Legend(values=list(_LOADS), labelExpr=labels, gradientLength=240)
    scale = alt.Scale(domain=list(_LOADS), range=list(_LOADS.values()), clamp=True, interpolate="rgb")
    chart = (
        alt.Chart(layers.data, width=width, height=layers.height)
        .mark_rect()
        .encode(
            alt.X(
                "first:Q", title="the layer's experts, busiest first", scale=alt.Scale(domain=[0, experts], nice=False)
            ).axis(tickMinStep=1, tickCount=8, grid=False),
            layers.axis("layer"),
            alt.Color("load:Q", title="tokens, against an even spread", scale=scale, legend=legend),
            x2="end:Q",
            tooltip=style.tooltips(
                "layer", "ranks", "experts", ("load", ".2f"), ("share", ".1%"), ("with_the_busier_ones", ".0%")
            ),
        )
    )
    busiest = loads.filter(pl.col("end") <= max(experts // 4, loads["end"][0])).group_by("row").last()
    low, high = busiest["running_share"].sort().gather([0, -1])
    count, shares = busiest["end"][0], " to ".join(dict.fromkeys((f"{low:.0%}", f"{high:.0%}")))
    notes = [
        f"A layer's busiest {count} of {experts} experts get {shares} of its tokens' choices; "
        f"an even spread would give them {count / experts:.0%}. The more uneven, the better a small cache does."
    ]
    return style.finished(chart, title, notes)
