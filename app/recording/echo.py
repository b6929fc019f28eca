"""Shows on the terminal what the recorded command appends to its log files."""

import re
from contextlib import suppress
from pathlib import Path
from typing import TextIO

_TAG = b"[dflash-mmid]"
_TELEMETRY_LINE = re.compile(rb"(?m)^" + re.escape(_TAG) + rb".*\n")
_CHUNK_BYTES = 1 << 20
_LONGEST_TELEMETRY_LINE = 1024


class Echo:
    """Telemetry lines, thousands a second, go to the file only. A closed terminal does not stop the recording."""

    def __init__(self, file: Path, terminal: TextIO) -> None:
        file.touch()
        self._file = file
        self._terminal = terminal
        self._shown = 0
        self._last_byte = b"\n"

    def catch_up(self) -> None:
        with self._file.open("rb") as log:
            log.seek(self._shown)
            while text := _without_open_telemetry_line(log.read(_CHUNK_BYTES)):
                self._shown = log.seek(self._shown + len(text))
                self._show(_TELEMETRY_LINE.sub(b"", text))

    def end_line(self) -> None:
        """So that what follows does not run on from a line that was cut."""
        if self._last_byte != b"\n":
            self._show(b"\n")

    def _show(self, text: bytes) -> None:
        self._last_byte = text[-1:] or self._last_byte
        with suppress(OSError):
            self._terminal.buffer.write(text)
            self._terminal.buffer.flush()


def _without_open_telemetry_line(text: bytes) -> bytes:
    last_line = text.rpartition(b"\n")[2]
    is_open = last_line.startswith(_TAG) and len(last_line) < _LONGEST_TELEMETRY_LINE
    return text.removesuffix(last_line) if is_open else text
