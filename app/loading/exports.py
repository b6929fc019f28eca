"""A capture as a folder of Parquet files. The manifest is written last, so a folder without it is never read."""

import json
import os
import zlib
from functools import partial
from pathlib import Path

import polars as pl

from moetrace.analyses.frames import SCHEMAS, FrameSource
from moetrace.loading.capture import FRAME_NAMES, Capture
from moetrace.parsers.schemas import conform
from moetrace.parsers.text import read_text
from moetrace.progress import report
from moetrace.rules.errors import InputError, MoetraceError

FORMAT_VERSION = 1
MANIFEST = "moetrace-export.json"
_CORE_FRAMES = {"sources", "events", "executions", "decisions", "steps", "kernels"}
_READ_ON_USE = ("events", "executions")  # a row per log line


def write(capture: Capture, folder: str | os.PathLike[str]) -> None:
    path = Path(folder)
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise MoetraceError(f"{path} exists and is not an empty folder; name a new one")
    path.mkdir(parents=True, exist_ok=True)
    sizes, checksums, written = {}, {}, []
    try:
        for done, name in enumerate(FRAME_NAMES):
            report(f"Writing {name}", done / len(FRAME_NAMES))
            with (path / f"{name}.parquet").open("xb") as file:
                written.append(Path(file.name))
                getattr(capture, name).write_parquet(file)
            sizes[name] = written[-1].stat().st_size
            checksums[name] = zlib.crc32(written[-1].read_bytes())
        written.append(draft := path / f".{MANIFEST}")
        manifest = {"moetrace_export": FORMAT_VERSION, "bytes": sizes, "crc32": checksums}
        draft.write_text(json.dumps(manifest, indent=2) + "\n")
        draft.replace(path / MANIFEST)
    except BaseException as error:
        for partial_file in written:
            partial_file.unlink(missing_ok=True)
        if isinstance(error, pl.exceptions.PolarsError):
            raise MoetraceError(f"{path}: could not be written ({error})") from error
        raise


def read(folder: Path) -> dict[str, FrameSource]:
    """The frames that analyses derive are built again, so that they follow this version's corrections."""
    try:
        manifest = json.loads(read_text(folder / MANIFEST))
        version = manifest["moetrace_export"]
        sizes, checksums = (dict(manifest[key]) if version == FORMAT_VERSION else {} for key in ("bytes", "crc32"))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(folder / MANIFEST, "the export's manifest is damaged") from error
    if version != FORMAT_VERSION:
        raise InputError(folder, f"an export of format {version} needs a newer moetrace")
    frames: dict[str, FrameSource] = {}
    if missing := _CORE_FRAMES - sizes.keys():
        raise InputError(folder / MANIFEST, f"the export's manifest is damaged: it lacks {min(missing)}")
    for name in SCHEMAS.keys() & sizes.keys():
        file = folder.absolute() / f"{name}.parquet"
        if not file.is_file() or file.stat().st_size != sizes[name]:
            raise InputError(folder / file.name, "this part of the export is missing, cut short or changed")
        read_frame = partial(_frame, file, name, checksums.get(name))
        frames[name] = read_frame if name in _READ_ON_USE else read_frame()
    return frames


def _frame(file: Path, name: str, checksum: object) -> pl.DataFrame:
    content = file.read_bytes()
    if zlib.crc32(content) != checksum:
        raise InputError(file, "this part of the export is damaged")
    return conform(pl.read_parquet(content), SCHEMAS[name])
