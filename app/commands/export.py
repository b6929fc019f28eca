import argparse
from pathlib import Path

from moetrace import progress
from moetrace.commands import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_inputs(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder for the Parquet files")


def run(args: argparse.Namespace) -> int:
    with progress.shown():
        from moetrace.exports import export

        export(common.load_inputs(args), args.out)
    return 0
