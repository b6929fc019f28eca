"""Stores a capture's frames."""

import os

from moetrace.loading import Source, captured, exports


def export(capture: Source, folder: str | os.PathLike[str]) -> None:
    """Writes each frame as `<name>.parquet` into a new or empty folder, which `load` reopens."""
    exports.write(captured(capture), folder)
