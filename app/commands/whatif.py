import argparse

from moetrace import progress
from moetrace.commands import common
from moetrace.rules.errors import MoetraceError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_inputs(parser)
    parser.add_argument(
        "--set", type=common.assignment, action="append", default=[], metavar="NAME=VALUE", help="a variable to set"
    )
    parser.add_argument("--unset", action="append", default=[], metavar="NAME", help="a variable to remove")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    if not (args.set or args.unset):
        raise MoetraceError("whatif needs a change: --set NAME=VALUE or --unset NAME")
    with progress.shown():
        from moetrace.api.prediction import whatif
        from moetrace.render import terminal

        prediction = whatif(common.load_inputs(args), dict.fromkeys(args.unset) | dict(args.set))
    if args.json:
        common.print_json(prediction.to_dict())
    else:
        print(terminal.render_prediction(prediction, common.style()))
    return 0
