"""`moetrace bench`: times the instrumented kernels."""

import argparse
import json
import os
import sys
import tempfile
from itertools import product
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, TextIO

from moetrace.instrumented.bench.cells import SHAPES, Cell, make_cell
from moetrace.instrumented.bench.routing import ROUTINGS
from moetrace.instrumented.matmul.flags import add_option_flags, options_from
from moetrace.rules.errors import MoetraceError

if TYPE_CHECKING:
    from moetrace.instrumented.bench.measure import Row, Trial

_TYPES = "q4_K,q6_K,q8_0,f16"
_WIDTHS = "1,2,4,8,16,32,128,512"
_LINE = "{:<36} {:<18} {:<18} {:>9} {:>6} {:>9} {:>9} {:>9}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The fork's variables apply, such as DFLASH_MMID_GROUPED=0."
    add = parser.add_argument_group("cells").add_argument
    shapes = f"KxROWSxEXPERTSxTOP_K[-down], or {', '.join(SHAPES)} (default: these four; the first with --ablate)"
    add("--shapes", metavar="S,...", help=shapes)
    add("--types", metavar="T,...", help=f"default: {_TYPES}; q4_K,f16 with --ablate")
    add("--widths", metavar="N,...", help=f"default: {_WIDTHS}; 32,128,512 with --ablate")
    add("--routing", choices=ROUTINGS, default=ROUTINGS[0], help="skewed gives about 40 distinct experts in 64 pairs")

    group = parser.add_argument_group("measurement")
    add = group.add_mutually_exclusive_group().add_argument
    add("--arms", metavar="A,...", help="also time these: a policy, path, variant, switch (no-cp-async) or torch")
    add("--ablate", action="store_true", help="each switch alone and all together, with a control, as one table")
    group.add_argument("--repeats", type=int, default=11, metavar="N", help="timed evaluations (default: %(default)s)")
    group.add_argument("--out", type=Path, metavar="FILE", help="write a new file for explain, compare and load")
    add_option_flags(parser)


def run(args: argparse.Namespace) -> int:
    from moetrace.instrumented import gpu
    from moetrace.instrumented.bench import arms, measure, yardsticks
    from moetrace.rules.cuda.node import Setup
    from moetrace.rules.environment import read_switches

    cells, options = _cells(args), options_from(args)
    named = arms.named_arms(options, _items(args.arms) if args.arms is not None else ())
    if args.repeats < 1:
        raise MoetraceError(f"--repeats must be at least 1, not {args.repeats}")
    if args.out and args.out.exists():
        raise MoetraceError(f"{args.out} exists; give the name of a new file")
    setup = Setup(gpu.current_gpu().device, read_switches(os.environ))
    trials = measure.plan_ablation(cells, options, setup) if args.ablate else measure.plan_trials(cells, named, setup)
    if arms.TORCH in named:
        yardsticks.import_torch()

    with tempfile.TemporaryDirectory() as folder:
        path = args.out or Path(folder, "bench.jsonl")
        with path.open("x") as file:
            _measure_all(trials, args.repeats, file, sys.stderr if args.ablate else sys.stdout)
        if args.ablate:
            from moetrace.api.comparison import compare

            print(compare(path).markdown())
    return 0


def _cells(args: argparse.Namespace) -> list[Cell]:
    usual = ("qwen3-30b-up", "q4_K,f16", "32,128,512") if args.ablate else (",".join(SHAPES), _TYPES, _WIDTHS)
    given = (args.shapes, args.types, args.widths)
    shapes, types, widths = (
        _items(default if text is None else text) for text, default in zip(given, usual, strict=True)
    )
    try:
        numbers = dict.fromkeys(map(int, widths))
    except ValueError:
        raise MoetraceError(f"--widths takes numbers such as 1,2,8, not {args.widths!r}") from None
    return [make_cell(shape, name, width, args.routing) for shape, name, width in product(shapes, types, numbers)]


def _items(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(item.strip() for item in text.split(",")))


def _measure_all(trials: "list[Trial]", repeats: int, file: TextIO, table: TextIO) -> None:
    """Each row is written as soon as it is measured, so an interrupted run keeps them."""
    from moetrace.instrumented.bench.measure import header, measure

    print(json.dumps(header(repeats)), file=file)
    print(_LINE.format("cell", "arm", "kernel", "us", "GB/s", "of limit", "registers", "occupancy"), file=table)
    for trial in trials:
        try:
            for row in measure(trial, repeats):
                print(json.dumps(row), file=file, flush=True)
                print(_line(row), file=table, flush=True)
        except MemoryError:
            raise MoetraceError(f"the GPU has too little memory for {trial.cell.name}; choose other --shapes") from None


def _line(row: "Row") -> str:
    kernel = " ".join(filter(None, (row["path"], row.get("variant"))))
    speed = (
        f"{median(row['samples_ns']) / 1000:.2f}",
        f"{row['gb_s']:.0f}",
        f"{row['gb_s'] / row['read_limit_gb_s']:.0%}",
    )
    occupancy = f"{row['occupancy']:.0%}" if row.get("occupancy") else "-"
    return _LINE.format(row["name"], row["arm"], kernel, *speed, row.get("registers") or "-", occupancy)
