"""Whether a library can be preloaded into a program. Where it cannot, the dynamic loader may refuse to start it."""

import os
import struct
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from moetrace.recording.programs import programs_of

_ELF = b"\x7fELF"
_ELF_64_LITTLE_ENDIAN = _ELF + b"\2\1"
_HEADER = struct.Struct("<32xQ14xHH")  # the segment table's offset, and the size and number of its entries
_SEGMENT = struct.Struct("<I4xQ16xQ")  # type, offset and size
_LOADER_SEGMENT = 3


def with_preloaded(environment: Mapping[str, str], library: Path) -> dict[str, str]:
    """After the user's own, since some of those must come first."""
    return {**environment, "LD_PRELOAD": f"{environment.get('LD_PRELOAD', '')} {library}".lstrip()}


def preloading_obstacle(library: Path, command: list[str], environment: Mapping[str, str]) -> str | None:
    """Asks the loader of each program in the command, which lists the libraries without running anything."""
    if any(separator in str(library) for separator in " :"):
        return f"the loader cannot take a path with a space or a colon ({library.parent}); set XDG_CACHE_HOME"
    for program in (Path("/bin/sh"), *programs_of(command)):
        with suppress(OSError, struct.error, ValueError):
            if obstacle := _obstacle(program, library, environment):
                return obstacle
    return None


def _obstacle(program: Path, library: Path, environment: Mapping[str, str]) -> str | None:
    with program.open("rb") as file:
        start = file.read(_HEADER.size)
        if not start.startswith(_ELF):
            return None
        if not start.startswith(_ELF_64_LITTLE_ENDIAN):
            return f"{program.name} is built for another kind of machine"
        table, entry_size, entries = _HEADER.unpack(start)
        segments = (os.pread(file.fileno(), _SEGMENT.size, table + index * entry_size) for index in range(entries))
        found = [(size, offset) for kind, offset, size in map(_SEGMENT.unpack, segments) if kind == _LOADER_SEGMENT]
        if not found:  # a static program ignores the library, but it may start one that does not
            return None
        loader = os.pread(file.fileno(), *found[0]).rstrip(b"\0")
    listed = subprocess.run(
        [loader, "--list", program],
        env=with_preloaded(environment, library),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if "libasan" in listed.stdout and "libasan" not in environment.get("LD_PRELOAD", ""):
        return f"{program.name} is built with AddressSanitizer, which allows no library before its own"
    complaint = next((line for line in listed.stderr.splitlines() if library.name in line), None)
    return complaint and f"{program.name} cannot load it: {complaint}"
