"""Copies a pipe into a file, since a reader goes through its input more than once."""

import sys
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import BinaryIO

from moetrace.parsers import text
from moetrace.rules.errors import InputError


def stored(shown: str, scratch: Path) -> Path:
    """The file or folder that the user named, or a copy in `scratch` of a pipe or of `-`."""
    path = Path(shown)
    if shown == "-":
        if sys.stdin is None:
            raise InputError("stdin", "it is closed")
        return spooled(_piped(sys.stdin.buffer, "stdin"), scratch)
    if not shown or "\0" in shown or not path.exists():
        raise InputError(shown or "''", "no such file or folder")
    if path.is_dir() or path.is_file():
        return path
    with path.open("rb") as pipe:
        return spooled(_piped(pipe, shown), scratch)


def spooled(blocks: Iterable[bytes], scratch: Path) -> Path:
    path = next(path for number in count() if not (path := scratch / str(number)).exists())
    try:
        with path.open("wb") as file:
            file.writelines(blocks)
    except OSError as error:
        raise InputError(scratch.parent, f"{error.strerror}; set TMPDIR to a folder with room for the input") from error
    return path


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
