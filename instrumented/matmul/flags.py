"""`Options` as command-line flags."""

import argparse
from dataclasses import fields

from moetrace.instrumented.matmul.options import Options


def add_option_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("kernels").add_argument
    for option in fields(Options):
        flag, meaning, choices = "--" + option.name.replace("_", "-"), *option.metadata.values()
        if isinstance(choices, range):
            add(flag, type=int, metavar="N", help=meaning)
        elif isinstance(choices[0], bool):
            add(flag, action=argparse.BooleanOptionalAction, help=meaning + " (default)" * (option.default is True))
        else:
            add(flag, type=type(choices[0]), choices=choices, help=meaning)


def options_from(args: argparse.Namespace) -> Options:
    given = {option.name: getattr(args, option.name) for option in fields(Options)}
    return Options(**{name: value for name, value in given.items() if value is not None})
