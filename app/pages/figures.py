"""A page's charts, each in a wide and a narrow form that share their data. The heading is the page's own text."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

if TYPE_CHECKING:
    from moetrace.charts.style import AnyChart


@dataclass
class Figures:
    captions: list[dict[str, Any]] = field(default_factory=list)
    specs: list[dict[str, Any]] = field(default_factory=list)
    datasets: dict[str, Any] = field(default_factory=dict)

    def add(self, draw: Callable[..., "AnyChart"], frames: Iterable[object]) -> str | None:
        """Gives the chart's title if it has nothing to draw."""
        from moetrace.charts import layout, style

        wide = draw(*frames)
        if style.is_absent(wide):
            return str(wide["title"]["text"])
        with layout.narrow_screen():
            narrow = draw(*frames)
        self.captions.append({"title": wide["title"]["text"], "notes": wide["usermeta"]["notes"]})
        self.specs.append({"wide": self._bare(wide), "narrow": self._bare(narrow)})
        return None

    def _bare(self, chart: "AnyChart") -> dict[str, Any]:
        spec = chart.to_dict(validate=False)
        self.datasets |= spec["datasets"]
        return {key: value for key, value in spec.items() if key != "title"} | {"datasets": list(spec["datasets"])}


@cache
def vega() -> Markup:
    """Without a snippet, vl-convert starts its JavaScript engine, which aborts the process under `ulimit -v`."""
    import vl_convert

    return Markup(vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;"))
