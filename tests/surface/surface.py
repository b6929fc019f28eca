"""Describes the public surface of the installed moetrace. Run at a release, it prints the next `released.json`."""

import argparse
import ast
import contextlib
import dataclasses
import inspect
import io
import json
import re
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import polars as pl

import moetrace
from moetrace import cli

PACKAGE = Path(moetrace.__file__).parent
MODULES = ("moetrace", "moetrace.charts", "moetrace.lab", "moetrace.pages", "moetrace.views")
INSTRUMENTED = (
    "dispatch.Dispatcher",
    "dispatch.mul_mat_id",
    "matmul.ExpertWeights",
    "matmul.Options",
    "stack.model.MoeStack",
    "stack.shape.StackShape",
    "telemetry.Telemetry",
)
JSON_COMMANDS = {
    "explain": "explain mixed-types-flag-true",
    "explain a cache": "explain expert-cache/slots-8.log.xz",
    "explain a table": "explain llama-bench/grouped-on.jsonl.xz",
    "whatif": "whatif mixed-types-flag-true --set DFLASH_MMID_GROUPED=1",
    "compare": "compare mixed-types-flag-true mixed-types",
    "slots": "slots routing.csv.xz --slots 8",
    "survey": "survey mixed-types-flag-true --jobs 1",
}


def names():
    listed = [f"{module}.{name}" for module in MODULES for name in import_module(module).__all__]
    return listed + [f"moetrace.instrumented.{path}" for path in INSTRUMENTED]


def parameters(function):
    """Name, kind and default of each. A default that is no plain value is only noted as present."""

    def default(value):
        if value is inspect.Parameter.empty:
            return "required"
        return repr(value) if isinstance(value, str | int | float | tuple | None) else "optional"

    return [f"{p.name} {p.kind.name} {default(p.default)}" for p in inspect.signature(function).parameters.values()]


def members(name):
    """The parameters of a function, or of a class and each of its methods; None for what cannot be called."""
    thing = resolve_name(name)
    if not inspect.isclass(thing):
        return {"": parameters(thing) if callable(thing) else None}
    if issubclass(thing, Exception):
        return dict.fromkeys(base.__name__ for base in thing.__mro__)
    own = [key for key in dir(thing) if not key.startswith("_") or key in ("__iter__", "__len__", "__getitem__")]
    found = {key: getattr(thing, key) for key in own}
    fields = dict.fromkeys(field.name for field in dataclasses.fields(thing)) if dataclasses.is_dataclass(thing) else {}
    methods = {key: parameters(value) if inspect.isroutine(value) else None for key, value in found.items()}
    return {"": parameters(thing)} | fields | methods


def flags():
    found = {}
    for command in cli.COMMANDS:
        parser = argparse.ArgumentParser()
        import_module(f"moetrace.commands.{command}").add_arguments(parser)
        found[command] = [
            f"{flag} {choice}".strip()
            for action in parser._actions
            for flag in action.option_strings
            for choice in ("", *(action.choices or ()))
        ]
    return found


def columns():
    examples = PACKAGE / "examples"
    capture = moetrace.load(examples / "mixed-types-flag-true")
    holders = {
        "Capture": capture,
        "Comparison": moetrace.compare(capture, examples / "mixed-types"),
        "Prediction": moetrace.whatif(capture, {"DFLASH_MMID_GROUPED": "1"}),
    }
    frames = {
        f"{label}.{name}": getattr(holder, name)
        for label, holder in holders.items()
        for name in dir(holder)
        if not name.startswith("_")
    }
    frames |= {
        f"views.{name}": getattr(moetrace.views, name)(capture)
        for name in ("expert_kernels", "gate_funnel", "graph_vetoes", "step_shapes", "step_timeline")
    }
    frames["simulate_slots"] = moetrace.simulate_slots(examples / "routing.csv.xz", slots=[8])
    frames["Survey.table"] = moetrace.Survey(()).table
    return {
        name: [f"{column} {dtype}" for column, dtype in frame.schema.items()]
        for name, frame in frames.items()
        if isinstance(frame, pl.DataFrame)
    }


def json_keys(command):
    def paths(value, prefix):
        if isinstance(value, list):
            return {path for item in value for path in paths(item, prefix)}
        items = value.items() if isinstance(value, dict) else ()
        return {path for key, item in items for path in (prefix + key, *paths(item, f"{prefix}{key}."))}

    with contextlib.chdir(PACKAGE / "examples"), contextlib.redirect_stdout(io.StringIO()) as printed:
        cli.main([*command.split(), "--json"])
    return sorted(paths(json.loads(printed.getvalue()), ""))


def words_in_source():
    """Every code that the analyses can give is among these."""
    files = [file for folder in ("rules", "parsers", "analyses") for file in (PACKAGE / folder).rglob("*.py")]
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_text("utf-8"))))
    words = (node.value if isinstance(node, ast.Constant) else getattr(node, "arg", None) for node in nodes)
    return {word for word in words if isinstance(word, str)}


def documented_codes(manual):
    """The words that a row of the manual's tables starts with."""
    cells = [cell for page in manual.glob("*.md") for cell in re.findall(r"(?m)^\|[^|]+", page.read_text("utf-8"))]
    return sorted(set(re.findall(r"`([a-z][a-z0-9_]+)`", " ".join(cells))) & words_in_source())


if __name__ == "__main__":
    surface = {
        "names": {name: members(name) for name in names()},
        "flags": flags(),
        "columns": columns(),
        "json": {label: json_keys(command) for label, command in JSON_COMMANDS.items()},
        "codes": documented_codes(Path("docs")),
    }
    json.dump(surface, sys.stdout, indent=1)
    print()
