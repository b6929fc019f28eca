"""Reads a text input into its log and its tables, and tells one from the files that may lie beside it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from moetrace.parsers import tables, text
from moetrace.parsers.log import wrappers
from moetrace.parsers.log.reader import Log, has_log_signs, read_log
from moetrace.progress import report
from moetrace.rules.errors import InputError

HEAD_BYTES = 1 << 20
FOREIGN = "not a llama.cpp log, an Nsight Systems report or export, or a benchmark table"

_MOST_TABLE_CHARACTERS = 32 << 20  # a longer text is a log and nothing else
_STDERR_LINES = r"ggml_cuda_init|CUDA [Gg]raph|print_(?:info|meta):|offloaded "
# Files that people take for a capture, by offset and signature. Some hold a log's text, which must not be read as one.
_CONTAINERS = {
    (257, b"ustar"): "a tar archive; unpack it and name the folder",
    (0, b"PK\3\4"): "a zip archive; unpack it and name the folder",
    (0, b"GGUF"): "a model, not a capture; record a run of it",
    (0, b"PAR1"): "one Parquet file; name the folder of the export",
    (0, b"LPKSHHRH"): "a binary journal; give the output of journalctl",
}


@dataclass(frozen=True)
class Text:
    log: Log
    tables: dict[str, pl.DataFrame]

    @property
    def recognised(self) -> bool:
        return self.log.recognised or bool(self.tables)

    @property
    def is_stderr(self) -> bool:
        return bool(self.log.marks.height) or self.log.others["text"].str.contains(_STDERR_LINES).any()


class _Chunks:
    """A text that can be gone through more than once. `kept` is all of it, unless it is too long for a table."""

    def __init__(self, blocks: Callable[[], Iterator[bytes]], shown: str) -> None:
        self._blocks, self._shown = blocks, shown
        self.kept: list[str] = []

    def __iter__(self) -> Iterator[str]:
        size = 0
        kept: list[str] = []
        for chunk in text.whole_lines(text.decode(self._blocks()), self._shown):
            size += len(chunk)
            kept = [*kept, chunk] if size <= _MOST_TABLE_CHARACTERS else []
            yield chunk
        self.kept = kept


def refusal(head: bytes) -> str | None:
    """Why a file that starts with `head` is no text worth reading to its end."""
    for (offset, signature), cause in _CONTAINERS.items():
        if head.startswith(signature, offset) and b"\0" in head:
            return cause
    start = _decoded(head)
    if len(head) < HEAD_BYTES and not start.strip():
        return "the file is empty"
    binary = "\0" in start and start.count("\ufffd") * 20 > len(start)
    return FOREIGN if binary and not has_log_signs(start) else None


def is_of_a_capture(path: Path, head: bytes) -> bool:
    """For a file in a folder. A model is told by its start, but a CI log may begin with megabytes of a build."""
    if refusal(head):
        return False
    if has_log_signs(_decoded(head)) or _tables(_decoded(head), path.name):
        return True
    with suppress(InputError):
        return len(head) == HEAD_BYTES and any(map(has_log_signs, _Chunks(partial(text.read_blocks, path), "")))
    return False


def read_file(path: Path, name: str, shown: str) -> Text:
    blocks = partial(text.read_blocks, path, progress=partial(report, f"Reading {name}"), shown=shown)
    return _read(_Chunks(blocks, shown), name)


def read_streams(streams: Mapping[str, bytes], trace_name: str, supplied: Sequence[Text]) -> list[Text]:
    """A report's copies of the program's output. A supplied text replaces the copy of the same stream."""
    replaced = {
        "stderr": any(read.is_stderr for read in supplied),
        "stdout": any(read.tables or read.log.others["text"].str.contains("moe-").any() for read in supplied),
    }
    names = {f"{trace_name} ({stream})": content for stream, content in streams.items() if not replaced[stream]}
    texts = (_read(_Chunks(partial(_in_blocks, content), name), name) for name, content in names.items())
    return [read for read in texts if read.recognised]


def _in_blocks(content: bytes) -> Iterator[bytes]:
    return (content[start : start + text.BLOCK_BYTES] for start in range(0, len(content), text.BLOCK_BYTES))


def _read(chunks: _Chunks, name: str) -> Text:
    log = read_log(chunks, name)
    return Text(log, _tables("".join(chunks.kept), name))


def _tables(whole: str, name: str) -> dict[str, pl.DataFrame]:
    return tables.parse(wrappers.as_printed(whole), name) if whole else {}


def _decoded(head: bytes) -> str:
    return "".join(text.decode(iter([head])))
