"""Finds the user's `nsys`, and has it export a report."""

import hashlib
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from moetrace.rules.errors import InputError, MoetraceError

Program = str | os.PathLike[str] | None

_INSTALL_ROOTS = ("/opt/nvidia", "/opt/nvidia/nsight-compute", "/usr/local", "/usr/local/cuda", "/usr/lib")
_INSIDE_NSIGHT_COMPUTE = "host/target-linux-*/nsys"
_KEPT_EXPORTS = 8
_IN_USE_S = 3600


def find_nsys(explicit: Program = None) -> Path | None:
    """The program named by the option or by MOETRACE_NSYS, or on PATH, or inside an Nsight Compute install."""
    named = explicit or os.environ.get("MOETRACE_NSYS")
    if named:
        # A Path has lost its ./, without which a name is looked up on PATH.
        here = None if isinstance(named, str) else shutil.which(Path(named).absolute())
        found = here or shutil.which(named) or _newest_below(Path(named))
        if not found:
            raise MoetraceError(f"{named}: not the nsys program, nor an Nsight Compute install that holds one")
        return Path(found).absolute()
    if on_path := shutil.which("nsys"):
        return Path(on_path)
    roots = [Path(root) for root in (os.environ.get("CONDA_PREFIX"), os.environ.get("CUDA_HOME")) if root]
    if ncu := shutil.which("ncu"):
        roots = [*Path(ncu).resolve().parents[:2], *roots]
    return next(filter(None, map(_newest_below, [*roots, *map(Path, _INSTALL_ROOTS)])), None)


def _newest_below(root: Path) -> Path | None:
    folders = ("", "nsight-compute*/", "20[0-9][0-9].*/")
    return max((found for folder in folders for found in root.glob(folder + _INSIDE_NSIGHT_COMPUTE)), default=None)


def exported(report: Path, nsys: Program = None, name: object = None, stands_for: Path | None = None) -> Path:
    """The report as SQLite, exported once into the user's cache and reused until the report changes.

    `stands_for` is the user's file, where `report` is a decompressed copy.
    """
    original = stands_for or report
    stat = original.stat()
    identity = os.fsencode(f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {original.resolve()}")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "moetrace"
    target = cache / f"{hashlib.sha256(identity).hexdigest()[:32]}.sqlite"
    if target.exists():
        target.touch()
    else:
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)  # an export holds the recorded environment
        _export(report, target, nsys, name or report)
        _evict(cache)
    return target


def _evict(cache: Path) -> None:
    """Spares the latest exports, and any that another process may still be reading."""
    with suppress(FileNotFoundError):
        by_use = sorted((path.stat().st_mtime, path) for path in cache.glob("*.sqlite"))
        for used, path in by_use[:-_KEPT_EXPORTS]:
            if time.time() - used > _IN_USE_S:
                path.unlink(missing_ok=True)


def _export(report: Path, target: Path, nsys: Program, name: object) -> None:
    program = find_nsys(nsys)
    if program is None:
        raise InputError(name, "reading a report needs nsys: put it on PATH, pass --nsys, or give its SQLite export")
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        link, output = Path(scratch, "report.nsys-rep"), Path(scratch, "report.sqlite")
        link.symlink_to(report.resolve())  # nsys goes by the extension
        command = [str(program), "export", "--type=sqlite", f"--output={output}", str(link)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if done.returncode or not output.exists():
            complaint = " ".join((done.stderr or done.stdout).replace(str(link), report.name).split())[-200:]
            raise InputError(name, f"nsys could not export it; it is damaged or newer than this nsys ({complaint})")
        output.replace(target)
