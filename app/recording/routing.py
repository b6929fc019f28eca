"""Turns the probe's routing lines, one for each pass and layer, into the table that `moetrace slots` reads."""

import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

RAW_ROUTING, ROUTING = "routing.txt", "routing.parquet"

_BLOCK_BYTES = 1 << 16


def convert_routing(raw: Path) -> str | None:
    """Replaces `raw`. Returns what the user should know, if anything."""
    if not _drop_cut_line(raw):
        raw.unlink()
        return "there is no routing to record: no pass chose among experts"
    target = raw.with_name(ROUTING)
    try:
        from moetrace.parsers.probe.routes import write_routes

        # The table is the smaller of the two, so it fits even on a full disk once the lines are gone.
        with TemporaryDirectory(prefix="moetrace-") as scratch:
            write_routes(raw, Path(scratch, ROUTING))
            raw.unlink()
            shutil.move(Path(scratch, ROUTING), target)
    except (OSError, ImportError) as error:
        target.unlink(missing_ok=True)
        fate = f"the routing is kept as the probe wrote it, in {RAW_ROUTING}" if raw.exists() else "the routing is lost"
        return f"{ROUTING} could not be written ({error}), so {fate}"
    return None


def _drop_cut_line(path: Path) -> int:
    """Returns the size that is left."""
    size = path.stat().st_size
    with path.open("r+b") as file:
        while size:
            start = max(size - _BLOCK_BYTES, 0)
            size = start + os.pread(file.fileno(), size - start, start).rfind(b"\n") + 1
            if size > start:
                break
        return file.truncate(size)
