"""Altair's charts, with a `save` that cannot take the caller's process down.

vl-convert draws images with a JavaScript engine, which aborts where it cannot reserve its address space.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import IO, Any, TypeAlias

import altair as alt

from moetrace.rules.errors import MoetraceError
from moetrace.safe_text import printable

AnyChart: TypeAlias = alt.Chart | alt.LayerChart | alt.VConcatChart | alt.FacetChart

_CHILD = "import pickle, sys, altair; altair.TopLevelMixin.save(*(call := pickle.load(sys.stdin.buffer))[0], **call[1])"


class _SavedApart:
    def save(self, fp: str | Path | IO[Any], format: Any = None, *arguments: Any, **options: Any) -> None:
        named = isinstance(fp, str | os.PathLike)
        kind = format or (Path(str(fp)).suffix.lstrip(".") if named else None)
        if kind not in ("png", "svg", "pdf", "vega") and not options.get("inline"):
            super().save(fp, format, *arguments, **options)  # type: ignore[misc]
            return
        with tempfile.TemporaryDirectory() as folder:
            draft = Path(folder, "image")
            call = pickle.dumps(((self, draft, kind, *arguments), options))
            done = subprocess.run([sys.executable, "-P", "-c", _CHILD], input=call, capture_output=True)
            if done.returncode:
                raise MoetraceError(f"the chart cannot be saved as {kind}: {_cause(done)}")
            image = draft.read_bytes()
        if isinstance(fp, str | os.PathLike):
            Path(fp).write_bytes(image)
        else:
            fp.write(image if kind in ("png", "pdf") else image.decode())


def _cause(done: subprocess.CompletedProcess[bytes]) -> str:
    said = done.stderr.decode(errors="replace")
    if done.returncode < 0 or "memory" in said.lower():
        return "vl-convert died, as it does under `ulimit -v`. Lift that limit, or save from the chart's menu in a page"
    return printable(said.strip().rpartition("\n")[2])


class Chart(_SavedApart, alt.Chart):
    pass


class LayerChart(_SavedApart, alt.LayerChart):
    pass


class VConcatChart(_SavedApart, alt.VConcatChart):
    pass


class FacetChart(_SavedApart, alt.FacetChart):
    pass


def saved_apart(chart: AnyChart) -> AnyChart:
    ours = {kind.__name__: kind for kind in (Chart, LayerChart, VConcatChart, FacetChart)}[type(chart).__name__]
    object.__setattr__(chart, "__class__", ours)
    return chart
