"""Opens the inputs of a working folder. The shipped examples stand in only where the user gave no capture."""

import os
import sys
from typing import Any
from weakref import WeakKeyDictionary

import polars as pl

from moetrace import loading
from moetrace.analyses.comparison.attribution import SCHEMA as ATTRIBUTION
from moetrace.analyses.comparison.changes import SCHEMA as CHANGES
from moetrace.analyses.comparison.rows import SCHEMA as ROWS
from moetrace.analyses.verdicts import Notice
from moetrace.api import comparison
from moetrace.api import slots as slots_api
from moetrace.charts import draw_offline
from moetrace.lab.workspace import EXAMPLES, read_inputs
from moetrace.loading.capture import Capture
from moetrace.render import needs
from moetrace.rules.errors import MoetraceError

_EXAMPLE = "mixed-types-flag-true"
_EXAMPLE_BASE = "mixed-types"
_examples: WeakKeyDictionary[Capture, str] = WeakKeyDictionary()


class _NothingCompared(comparison.Comparison):
    def markdown(self) -> str:
        return self.warnings[0].message


def load(*inputs: str | os.PathLike[str], example: str = _EXAMPLE) -> Capture:
    """The capture that `moetrace lab` was given, or `inputs`, or else the shipped `example`.

    From then on this kernel's charts need no network.
    """
    draw_offline()
    _keep_frames_from_mathjax()
    if inputs:
        return loading.load(*inputs)
    given = read_inputs()
    if given.capture:
        return loading.load(*given.capture, env=given.env, nsys=given.nsys)
    if example not in (names := sorted(folder.name for folder in EXAMPLES.iterdir() if folder.is_dir())):
        raise MoetraceError(f"there is no example named {example!r}; there are {', '.join(names)}")
    print(f"This is the shipped example {example}. To see a run of your own: moetrace lab INPUT")
    capture = loading.load(EXAMPLES / example)
    _examples[capture] = example
    return capture


def compare(capture: Capture, base: loading.Source | None = None) -> comparison.Comparison:
    """`capture` against `base` or `--base`, or its own variants. With neither, it is empty and says what to record."""
    given = read_inputs()
    if base is None and given.base:
        base = loading.load(*given.base, nsys=given.nsys)
    if base is not None:
        return comparison.compare(base, capture, names=["base", "this run"])
    if capture.benchmarks["arm"].drop_nulls().n_unique() > 1:
        return comparison.compare(capture)
    if _examples.get(capture) == _EXAMPLE:
        return comparison.compare(EXAMPLES / _EXAMPLE_BASE, capture, names=[_EXAMPLE_BASE, _EXAMPLE])
    return nothing_compared(needs.BASE)


def nothing_compared(cause: str) -> comparison.Comparison:
    frames = ROWS.to_frame(), CHANGES.to_frame(), ATTRIBUTION.to_frame()
    return _NothingCompared("base", (), *frames, (Notice("nothing_compared", cause),))


def simulate_slots(**options: Any) -> pl.DataFrame:
    """`moetrace.simulate_slots` on the trace given with `--routing`. Empty if there is none."""
    given = read_inputs()
    if given.routing:
        return slots_api.simulate_slots(given.routing, **options)
    if given.capture:
        return pl.DataFrame()
    print("This is the shipped routing trace. To see your own: moetrace lab INPUT --routing FILE")
    return slots_api.simulate_slots(EXAMPLES / "routing.csv.xz", **options)


def _keep_frames_from_mathjax() -> None:
    """Polars escapes HTML in a cell, but JupyterLab would still typeset a name that holds dollar signs."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is not None:
        for kind in (pl.DataFrame, pl.Series):
            shell.display_formatter.formatters["text/html"].for_type(
                kind, lambda frame: f'<div class="tex2jax_ignore mathjax_ignore">{frame._repr_html_()}</div>'
            )
