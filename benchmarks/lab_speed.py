"""Times each notebook, the page and the Perfetto export on one capture, and gives the sizes of what they write.

python benchmarks/lab_speed.py ../shared/captures/long
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

MOST_NOTEBOOK_S = 30
MOST_PAGE_MB = 5


def moetrace(*arguments: object) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "moetrace", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - started


def execute(path: Path) -> float:
    """In a new kernel, whose start counts. The outputs are saved in the notebook."""
    started, notebook = time.perf_counter(), nbformat.read(path, 4)
    NotebookClient(notebook, timeout=600).execute(cwd=path.parent, stderr=subprocess.DEVNULL)
    elapsed = time.perf_counter() - started
    nbformat.write(notebook, path)
    return elapsed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("capture", type=Path, help="a file or folder; it is also the base of the comparison")
    capture = parser.parse_args().capture
    with tempfile.TemporaryDirectory() as scratch:
        page, timeline = Path(scratch, "report.html"), Path(scratch, "timeline.json.gz")
        moetrace("lab", capture, "--base", capture, "--folder", scratch, "--copy-only")
        notebooks = {path: execute(path) for path in sorted(Path(scratch).glob("*.ipynb"))}
        seconds = notebooks | {
            page: moetrace("explain", capture, "--html", page),
            timeline: moetrace("export", capture, "--perfetto", timeline),
        }
        megabytes = {path: path.stat().st_size / 1e6 for path in seconds}
    for path in seconds:
        print(f"{path.name:<24}{seconds[path]:6.1f} s{megabytes[path]:8.2f} MB")
    met = max(notebooks.values()) < MOST_NOTEBOOK_S and megabytes[page] < MOST_PAGE_MB
    print(f"Each notebook under {MOST_NOTEBOOK_S} s and the page under {MOST_PAGE_MB} MB: {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
