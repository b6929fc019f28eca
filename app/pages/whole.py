"""Pages that hold their scripts and data, and so open anywhere with no network."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING

from markupsafe import Markup

from moetrace.pages import fragments
from moetrace.pages.rendering import environment, part
from moetrace.progress import report
from moetrace.render import needs

if TYPE_CHECKING:
    from moetrace.api.comparison import Comparison
    from moetrace.api.explanation import Explanation
    from moetrace.charts.style import AnyChart
    from moetrace.loading.capture import Capture


def explanation_page(capture: "Capture", explanation: "Explanation | None" = None) -> str:
    """What `explain --html` writes. Give `explanation` if it has been computed already."""
    from moetrace.api.explanation import explain

    explanation = explain(capture) if explanation is None else explanation
    verdicts = part("explanation", explanation, fragments.answers(explanation))
    untimed = capture.kernels.is_empty() and capture.hidden_graphs.is_empty() and not capture.decisions.is_empty()
    after = part("note", f"There is no timeline and no GPU time. {needs.TRACE}") if untimed else Markup()
    after += part("heading", "The run") + part("capture", fragments.overview(capture))
    return _page("Which fast paths ran?", verdicts, list(_charts(capture)), after)


def comparison_page(comparison: "Comparison") -> str:
    """What `compare --html` writes."""
    from moetrace import charts

    drawn = [charts.speedups(comparison.rows)] if comparison.rows["speedup"].count() else []
    details = part("comparison_details", fragments.comparison_tables(comparison))
    return _page("Did the change help?", part("comparison_verdict", comparison), drawn, details)


def _charts(capture: "Capture") -> Iterator["AnyChart"]:
    from moetrace import charts, views
    from moetrace.charts.style import is_absent

    report("Drawing")
    drawn = (
        charts.gate_funnel(views.gate_funnel(capture)),
        charts.path_map(capture.decisions, views.expert_kernels(capture)),
        charts.step_modes(capture.steps),
        charts.cache_rates(capture.cache),
        charts.width_times(capture.step_times),
        charts.gpu_time(capture.gpu_time),
        charts.timeline(views.step_timeline(capture)),
        charts.stream_k(capture.stream_k),
        charts.occupancy(capture.occupancy),
    )
    return (chart for chart in drawn if not is_absent(chart))


def _page(title: str, before: Markup, charts: Sequence["AnyChart"], after: Markup) -> str:
    specs = [chart.to_dict() for chart in charts]
    vega = _vega() if specs else Markup()
    return (
        environment()
        .get_template("page.html.j2")
        .render(title=title, before=before, specs=specs, after=after, vega=vega)
    )


@cache
def _vega() -> Markup:
    import vl_convert

    return Markup(vl_convert.javascript_bundle())  # type: ignore[call-arg]
