"""The probe: a C library that, preloaded into any llama.cpp, reports its passes, splits, placement and routing."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from moetrace.rules.errors import MoetraceError

LOG_VARIABLE, ROUTING_VARIABLE = "MOETRACE_PROBE_LOG", "MOETRACE_PROBE_ROUTING"

_SOURCES = Path(__file__).parent
_FLAGS = ("-O2", "-std=gnu11", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread")


class ProbeUnavailable(MoetraceError):
    """The probe cannot be used here, and the message says why."""


def compiled_probe() -> Path:
    """Compiled once into the user's cache, for each version of the sources and of the C library."""
    if platform.system() != "Linux":
        raise ProbeUnavailable("it needs Linux")
    sources = sorted(_SOURCES.glob("*.[ch]"))
    identity = repr((_FLAGS, platform.machine(), platform.libc_ver(), [source.read_bytes() for source in sources]))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "moetrace"
    library = cache / f"probe-{hashlib.sha256(identity.encode()).hexdigest()[:16]}.so"
    if not library.exists():
        try:
            cache.mkdir(mode=0o700, parents=True, exist_ok=True)
            _compile([source for source in sources if source.suffix == ".c"], library)
        except OSError as error:
            raise ProbeUnavailable(f"it could not be compiled into {cache}: {error.strerror}") from error
    return library


def _compile(sources: list[Path], library: Path) -> None:
    compiler = shlex.split(os.environ.get("CC", "")) or [next(filter(shutil.which, ("cc", "gcc", "clang")), "cc")]
    if not shutil.which(compiler[0]):
        raise ProbeUnavailable(f"there is no C compiler ({compiler[0]}); install gcc or clang")
    with TemporaryDirectory(dir=library.parent) as scratch:
        built = Path(scratch, library.name)
        command = [*compiler, *_FLAGS, *map(str, sources), "-o", str(built), "-ldl"]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if done.returncode or not built.exists():
            complaint = next((line for line in done.stderr.splitlines() if "error" in line), "it gave no reason")
            raise ProbeUnavailable(f"{compiler[0]} could not compile it: {complaint}")
        built.replace(library)
