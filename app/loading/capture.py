"""The frames of one run, as the API hands them out."""

from collections.abc import Mapping
from functools import partial

from moetrace.analyses import costs
from moetrace.analyses.frames import SCHEMAS, Frames, FrameSource
from moetrace.display import AsHtml

FRAME_NAMES = (*SCHEMAS, *costs.FRAMES)


class Capture(Frames, AsHtml):
    """Its attributes are polars frames, listed in docs/frames.md. `moetrace.load` makes one."""

    def __init__(self, sources: Mapping[str, FrameSource]) -> None:
        super().__init__({**sources, **{name: partial(build, self) for name, build in costs.FRAMES.items()}})

    def __repr__(self) -> str:
        files = ", ".join(map(repr, self.sources["file"]))
        return (
            f"<Capture of {files}: {self.decisions['executions'].sum():,} executions, {self.kernels.height:,} kernels>"
        )
