import argparse
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from moetrace import progress
from moetrace.commands import common
from moetrace.rules.errors import MoetraceError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_inputs(parser)
    parser.add_argument("--out", type=Path, metavar="DIR", help="a new folder for the Parquet files")
    parser.add_argument("--perfetto", type=Path, metavar="FILE", help="a new .json or .json.gz file for the timeline")


def run(args: argparse.Namespace) -> int:
    if not (args.out or args.perfetto):
        raise MoetraceError("export needs --out DIR for the frames, --perfetto FILE for the timeline, or both")
    with progress.shown(), _unwinding_on_termination():
        from moetrace.api.exporting import export
        from moetrace.render.perfetto import export_perfetto

        capture = common.load_inputs(args)
        if args.out:
            export(capture, args.out)
        if args.perfetto:
            export_perfetto(capture, args.perfetto)
    return 0


@contextmanager
def _unwinding_on_termination() -> Iterator[None]:
    """Python ends at once on SIGTERM, which would leave a part of the files."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
