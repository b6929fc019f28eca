"""Nsight Systems: its command line, and the way from its report to an export that can be shared."""

import sqlite3
import subprocess
from pathlib import Path

from moetrace.recording.scrub import scrub_export

REPORT, EXPORT = "trace.nsys-rep", "trace.sqlite"
_FLAGS = ("--trace=cuda,nvtx", "--cuda-graph-trace=node", "--sample=none", "--cpuctxsw=none")
_PRIVATE = "It holds your whole environment and command line: take care with whom you share it."


def profile_command(nsys: Path, folder: Path) -> list[str]:
    output = str(folder / REPORT).replace("%", "%%")  # nsys expands %p and its like
    return [str(nsys), "profile", *_FLAGS, f"--output={output}"]


def export_trace(nsys: Path, folder: Path, profiler_output: str, *, keep_report: bool) -> str | None:
    """Returns what the user should know, if anything. A report that cannot be exported is kept."""
    report, export = folder / REPORT, folder / EXPORT
    if not report.exists() and any(folder.glob("*.qdstrm")):
        return (
            "nsys left a raw .qdstrm and no report, as it does without libdw (Debian: libdw1). "
            f"Convert the file with QdstrmImporter. {_PRIVATE}"
        )
    if not report.exists():
        return f"nsys wrote no report, so only the log was recorded: {last_words(profiler_output)}"
    if failure := _export(nsys, report, export):
        export.unlink(missing_ok=True)
        return f"{REPORT} could not be exported ({failure}) and is kept. {_PRIVATE}"
    if keep_report:
        return f"{REPORT} is kept. {_PRIVATE}"
    report.unlink()
    return None


def last_words(output: str) -> str:
    return " ".join(output.split())[-300:] or "it printed nothing"


def _export(nsys: Path, report: Path, export: Path) -> str | None:
    result = subprocess.run(
        [nsys.absolute(), "export", "--type=sqlite", f"--output={export.name}", report.name],
        cwd=report.parent,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        start_new_session=True,
    )
    if result.returncode or not export.exists():
        return last_words(result.stdout + result.stderr)
    try:
        scrub_export(export)
    except sqlite3.Error as error:
        return str(error)
    return None
