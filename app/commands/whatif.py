import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

from moetrace import progress
from moetrace.commands import common
from moetrace.rules.errors import MoetraceError

if TYPE_CHECKING:
    from moetrace.loading.capture import Capture


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_inputs(parser)
    parser.add_argument("--args", metavar='"FLAGS"', help="llama.cpp's flags, in place of the run's own")
    parser.add_argument("--model", metavar="FILE.gguf", help="the model, for exact sizes; only its header is read")
    parser.add_argument("--vram", type=float, metavar="MIB", help="choose the flags for this much GPU memory")
    parser.add_argument(
        "--mix", type=_mix, metavar="PROMPT:GENERATED", help="the tokens of a request; by default the input's own"
    )
    parser.add_argument(
        "--set", type=common.assignment, action="append", default=[], metavar="NAME=VALUE", help="a variable to set"
    )
    parser.add_argument("--unset", action="append", default=[], metavar="NAME", help="a variable to remove")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    question = {"args": args.args, "model": args.model, "vram": args.vram, "mix": args.mix}
    of_flags = any(value is not None for value in question.values())
    if not (of_flags or args.set or args.unset):
        raise MoetraceError('whatif needs a change: --args "FLAGS", --vram MIB, --set NAME=VALUE or --unset NAME')
    if (model := next((name for name in args.inputs if name.lower().endswith(".gguf")), None)) and not args.model:
        question["model"] = model
    with progress.shown():
        from moetrace.api.prediction import whatif
        from moetrace.render.prediction import render

        captures = _each_run(args, question["model"]) if of_flags else [common.load_inputs(args)]
        prediction = whatif(captures, dict.fromkeys(args.unset) | dict(args.set), **question)
    if args.json:
        common.print_json(prediction.to_dict())
    else:
        print(render(prediction, common.style()))
    return 0


def _each_run(args: argparse.Namespace, model: str | None) -> list["Capture"]:
    """Each folder is a run with a trace of its own. Loose files are read together, as a log and its trace must be."""
    folders = [[name] for name in args.inputs if Path(name).is_dir()]
    files = [name for name in args.inputs if [name] not in folders and name != model]
    groups = sorted(filter(None, (*folders, files)), key=lambda names: args.inputs.index(names[-1]))
    return [common.load_inputs(argparse.Namespace(**vars(args) | {"inputs": names})) for names in groups]


def _mix(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"([0-9]+):([0-9]+)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not PROMPT:GENERATED, such as 4000:300")
    return int(found[1]), int(found[2])
