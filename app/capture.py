"""The frames of one run, as the API hands them out."""

from collections.abc import Mapping
from functools import partial

from moetrace.analyses import costs
from moetrace.analyses.frames import SCHEMAS, Frames, FrameSource

FRAME_NAMES = (*SCHEMAS, *costs.FRAMES)


class Capture(Frames):
    """Its attributes are polars frames, listed in docs/frames.md. `moetrace.load` makes one."""

    def __init__(self, sources: Mapping[str, FrameSource]) -> None:
        super().__init__({**sources, **{name: partial(build, self) for name, build in costs.FRAMES.items()}})

    def __repr__(self) -> str:
        files = ", ".join(map(repr, self.sources["file"]))
        return (
            f"<Capture of {files}: {self.decisions['executions'].sum():,} executions, {self.kernels.height:,} kernels>"
        )

    def _repr_html_(self) -> str:
        from moetrace.pages.fragments import capture_fragment

        return capture_fragment(self)
