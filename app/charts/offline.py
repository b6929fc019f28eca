"""Altair's default renderer fetches its scripts from the web. JupyterLab has a Vega-Lite of its own."""

from typing import Any

import altair as alt

_MIME_TYPE = "application/vnd.vegalite.v5+json"
_SCHEMA = "https://vega.github.io/schema/vega-lite/v5.json"  # names the version; it is never fetched


def draw_offline() -> None:
    """Has JupyterLab draw every Altair chart of this kernel itself, with no network."""
    alt.renderers.register("moetrace", _bundle)
    alt.renderers.enable("moetrace")


def _bundle(spec: dict[str, Any], **_: Any) -> dict[str, Any]:
    return {_MIME_TYPE: spec | {"$schema": _SCHEMA}, "text/plain": "<a chart: JupyterLab draws it>"}
