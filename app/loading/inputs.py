"""Turns what the user named (files, folders, pipes) into inputs, each recognised by its content."""

import json
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import BinaryIO, Literal

from moetrace.loading import exports, text_inputs
from moetrace.parsers import text
from moetrace.parsers.nsys.tables import SQLITE_MAGIC, ParquetTables
from moetrace.recording import folder as recording
from moetrace.rules.errors import InputError

Kind = Literal["text", "database", "report", "parquet", "export", "recording"]
TRACE_KINDS: tuple[Kind, ...] = ("database", "parquet", "report")  # quickest to read first

_REPORT_MAGIC = b"NVIDIA Tegra Profiler Report"
_SQLITE_PAGE = 4096
_MAX_TRACE_BYTES = 32 << 30


@dataclass(frozen=True)
class Input:
    """`shown` is for errors, as the user wrote it. `name` is for results, and has no folders."""

    path: Path
    shown: str
    name: str
    kind: Kind
    in_folder: bool = False


def find(named: Sequence[str | os.PathLike[str]], scratch: Path) -> list[Input]:
    """Pipes are copied into `scratch`."""
    found: dict[Path, Input] = {}
    for shown in dict.fromkeys(os.fspath(name) for name in named):
        for item in _of_argument(shown, scratch):
            found.setdefault(item.path.resolve(), item)
    return _with_distinct_names(list(found.values()))


def plain_copy(item: Input, scratch: Path, progress: text.Progress | None = None) -> Path:
    """The path of a trace that is not compressed, or of its decompressed copy."""
    with item.path.open("rb") as stored:
        if stored.read(len(_REPORT_MAGIC)).startswith((SQLITE_MAGIC, _REPORT_MAGIC)):
            return item.path
    return _spooled(text.read_blocks(item.path, _MAX_TRACE_BYTES, progress, shown=item.shown), scratch)


def _of_argument(shown: str, scratch: Path) -> list[Input]:
    path = Path(shown)
    if shown == "-":
        if sys.stdin is None:
            raise InputError("stdin", "it is closed")
        return [_of_file(_spooled(_piped(sys.stdin.buffer, "stdin"), scratch), "stdin", "stdin")]
    if not shown or "\0" in shown or not path.exists():
        raise InputError(shown or "''", "no such file or folder")
    if path.is_dir():
        return _of_folder(path)
    if path.is_file():
        return [_of_file(path, shown, path.name)]
    with path.open("rb") as pipe:
        return [_of_file(_spooled(_piped(pipe, shown), scratch), shown, path.name)]


def _piped(stream: BinaryIO, shown: str) -> Iterator[bytes]:
    """An endless pipe must not fill the disk. A character takes at most four bytes."""
    total = unbroken = 0
    while block := stream.read(text.BLOCK_BYTES):
        total += len(block)
        unbroken = 0 if b"\n" in block or b"\r" in block else unbroken + len(block)
        if unbroken > 4 * text.MAX_LINE_CHARACTERS:
            raise text.line_too_long(shown)
        if total > text.MAX_TEXT_BYTES:
            raise InputError(shown, f"holds more than {text.MAX_TEXT_BYTES >> 20:,} MiB, the limit for a pipe")
        yield block


def _spooled(blocks: Iterable[bytes], scratch: Path) -> Path:
    path = next(path for number in count() if not (path := scratch / str(number)).exists())
    with path.open("wb") as file:
        file.writelines(blocks)
    return path


def _of_file(path: Path, shown: str, name: str) -> Input:
    head = text.read_start(path, text_inputs.HEAD_BYTES, shown)
    kind = _kind(head)
    if kind == "text" and (cause := text_inputs.refusal(head)):
        raise InputError(shown, cause)
    return Input(path, shown, name, kind)


def _kind(head: bytes) -> Kind:
    if head and SQLITE_MAGIC.startswith(head[: len(SQLITE_MAGIC)]) and len(head) > 5:
        return "database"
    return "report" if head.startswith(_REPORT_MAGIC) else "text"


def _of_folder(folder: Path) -> list[Input]:
    if (folder / exports.MANIFEST).is_file():
        return [Input(folder, str(folder), folder.resolve().name, "export")]
    if ParquetTables.is_export(folder):
        return [Input(folder, str(folder), folder.resolve().name, "parquet")]
    members = [item for path in sorted(folder.iterdir()) if (item := _of_member(path))]
    if members and all(item.kind == "recording" for item in members):
        raise InputError(folder, "the recording has no trace, and its logs have no line of llama.cpp or ggml")
    if not members:
        unfinished = (folder / "executions.parquet").exists()
        cause = "the export did not finish; make it again" if unfinished else "the folder holds no log, trace or table"
        raise InputError(folder, cause)
    # A report and its exports, under one stem, are one trace.
    traces = sorted(
        (item for item in members if item.kind in TRACE_KINDS), key=lambda item: TRACE_KINDS.index(item.kind)
    )
    by_stem = {re.sub(r"(_pqtdir|(\.[A-Za-z][\w-]*)+)$", "", item.name): item for item in reversed(traces)}
    return [item for item in members if item.kind not in TRACE_KINDS] + list(by_stem.values())


def _of_member(path: Path) -> Input | None:
    if path.is_dir():
        return Input(path, str(path), path.name, "parquet") if ParquetTables.is_export(path) else None
    if not path.is_file() or path.name.startswith("."):
        return None
    head = text.read_start(path, text_inputs.HEAD_BYTES, str(path))
    item = Input(path, str(path), path.name, _kind(head), in_folder=True)
    if path.name == recording.MANIFEST and b'"moetrace_recording"' in head:
        recorded_settings(item)
        return replace(item, kind="recording")
    if item.kind == "database":
        return item if len(head) < _SQLITE_PAGE or b"StringIds" in head or b"CUPTI_" in head else None
    return item if item.kind == "report" or text_inputs.is_of_a_capture(path, head) else None


def recorded_settings(item: Input) -> dict[str, str]:
    try:
        manifest = json.loads(text.read_text(item.path))
        version, complete, settings = manifest["moetrace_recording"], manifest["complete"], dict(manifest["settings"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(item.shown, "the recording's manifest is damaged") from error
    if version != recording.FORMAT_VERSION:
        raise InputError(item.shown, f"a recording of format {version} needs a newer moetrace")
    if not complete:
        kept = item.path.parent / recording.UNFINISHED
        raise InputError(item.path.parent, f"the recording did not finish; what was written is in {kept}")
    return {str(name): str(value) for name, value in settings.items()}


def _with_distinct_names(items: list[Input]) -> list[Input]:
    seen: Counter[str] = Counter()
    distinct = []
    for item in items:
        name = os.fsencode(item.name).decode(errors="replace")
        seen[name] += 1
        distinct.append(replace(item, name=name if seen[name] == 1 else f"{name} ({seen[name]})"))
    return distinct
