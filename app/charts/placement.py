"""Where the experts lie, and what each forward pass waits for."""

import altair as alt
import polars as pl

from moetrace.analyses.views import pass_times as by_pass
from moetrace.analyses.views.bands import span
from moetrace.analyses.wording import counted, size
from moetrace.charts import layout, style
from moetrace.render import needs, shades

_ROLES = ("gate", "up", "gate_up", "down")
_ON_A_GPU = (style.TEAL, style.BLUE, style.VIOLET, "#6699CC", "#55AA77", style.GREY)
_ON_THE_HOST = "#D9822B"
_PARTS = dict(zip(by_pass.PARTS, (style.ROSE, _ON_THE_HOST, style.TEAL, style.VIOLET, "#A0A0A0"), strict=True))
_PHASES = {"prompt": "Prompts", "generation": "Generation", "draft": "The draft model"}


def expert_map(places: pl.DataFrame) -> style.AnyChart:
    """Draws `views.expert_places(capture)`: each layer's expert tensors, on a GPU or in host memory."""
    title = "Where do the experts lie?"
    if places.is_empty():
        return style.absent(title, needs.PLACEMENT)
    named = not places["layer"].has_nulls()
    roles = [role for role in _ROLES if role in places["role"]] or ["experts"]
    cells = places.with_columns(
        column=pl.col("layer") if named else pl.int_range(pl.len()) + 0.5,
        role=pl.when(pl.col("role").is_null()).then(pl.lit(roles)).otherwise(pl.concat_list("role")),
    ).explode("role")
    rows = style.data(
        cells,
        *("place", "basis"),
        layer=pl.col("layer").cast(pl.String).fill_null("not known"),
        tensor=pl.col("role"),
        order=pl.col("role").replace_strict(roles, range(len(roles))),
        left=pl.col("column") - 0.5,
        right=pl.col("column") + 0.5,
        size=pl.col("mib").map_elements(size, pl.String).fill_null("not printed"),
    )
    on_host = dict(zip(rows["place"], cells["on_host"], strict=True))
    gpus = sorted(place for place, host in on_host.items() if not host)
    palette = {place: _ON_THE_HOST for place, host in on_host.items() if host}
    palette |= {place: _ON_A_GPU[number % len(_ON_A_GPU)] for number, place in enumerate(gpus)}
    tensors = layout.Rows(rows, "tensor", 26, 26)
    width = layout.plot_width(tensors.margin)
    scale = alt.Scale(domain=rows.select(pl.min("left"), pl.max("right")).row(0), nice=False, zero=False)
    axis = alt.Axis(tickMinStep=1, tickCount=width // 36, format="d", grid=False, domain=False)
    chart = (
        alt.Chart(tensors.data, width=width, height=tensors.height)
        .mark_rect(stroke=shades.PAPER)
        .encode(
            alt.X("left:Q", title="layer" if named else "number of layers", scale=scale, axis=axis),
            tensors.axis(),
            style.colour(rows, "place", palette),
            x2="right:Q",
            tooltip=style.tooltips("layer", "tensor", "place", "size", "basis"),
        )
    )
    host, every = (part["column"].n_unique() for part in (cells.filter("on_host"), cells))
    about = "About " * (not named and "suspected" in places["basis"])
    notes = [
        f"{about}{host} of {counted(every, 'layer')} have experts in host memory." if host else "All are on a GPU."
    ]
    if not named and 0 < host < every:
        notes.append("The input tells how many, and not which: `-lv 5` prints each tensor that is moved.")
    return style.finished(chart, title, notes)


def pass_times(passes: pl.DataFrame) -> style.AnyChart:
    """Draws `capture.passes`: the time of each, divided into uploads, CPU and GPU, in a panel for each phase."""
    title = "What does each pass wait for?"
    parts = by_pass.pass_parts(passes)
    if parts.is_empty():
        return style.absent(title, needs.PASSES)
    used = parts.filter(pl.col("part_ns") > 0)
    colour = style.colour(used, "part", _PARTS)
    panels = [
        _phase(used.filter(phase=phase), label, colour) for phase, label in _PHASES.items() if phase in used["phase"]
    ]
    notes = ["A pass takes one batch of tokens through the model. Each panel has its own scale."]
    if "first use" in used["part"]:
        notes.append("First use, when the GPU loads its kernels, is paid only once.")
    if (parts["last"] > parts["first"]).any():
        notes.append("Among many passes, a bar is the mean of its neighbours.")
    return style.finished(alt.VConcatChart(vconcat=panels, spacing=16), title, notes)


def _phase(parts: pl.DataFrame, label: str, colour: alt.Color) -> alt.Chart:
    unit_ns, unit = style.time_unit(parts["time_ns"])
    first, last, top = pl.col("first"), pl.col("last"), pl.col("part_ns").cum_sum().over("bar")
    rows = style.data(
        parts,
        "part",
        left=first - 0.42,
        right=last + 0.42,
        low=(top - pl.col("part_ns")) / unit_ns,
        high=top / unit_ns,
        passes=pl.when(first == last).then(first.cast(pl.String)).otherwise(pl.format("{} to {}", first, last)),
        tokens=pl.col("width").round().cast(pl.Int64).cast(pl.String).fill_null("unknown"),
        time=style.spelled("part_ns"),
        share=pl.col("part_ns") / pl.sum("part_ns").over("bar"),
        whole_pass=style.spelled("time_ns"),
        uploaded=(pl.col("upload_bytes") / 2**20).map_elements(size, pl.String).fill_null("unknown"),
    )
    count, width = parts["last"].sort()[-1], layout.plot_width()
    widths = parts.select(span(pl.col("width").round().cast(pl.Int64))).item()
    tokens = f" of {widths} token{'s' * (widths != '1')}" if widths else ""
    heading = alt.Title(f"{label}: {counted(count, 'pass', 'passes')}{tokens}", fontSize=12, offset=4, frame="group")
    x = alt.X("left:Q", title="pass", scale=alt.Scale(domain=[0.4, count + 0.6], nice=False, zero=False))
    bars: alt.Chart = alt.Chart(rows, width=width, height=130, title=heading).mark_rect()
    return bars.encode(
        x.axis(tickMinStep=1, tickCount=width // 50, format=",d", grid=False),
        alt.Y("low:Q", title=f"time ({unit})", axis=alt.Axis(tickCount=4)),
        colour,
        x2="right:Q",
        y2="high:Q",
        tooltip=style.tooltips("part", "time", ("share", ".0%"), "passes", "tokens", "whole_pass", "uploaded"),
    )
