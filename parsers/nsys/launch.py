"""What a report holds of the profiled program: its output, and the settings that affect dispatch."""

import re
from collections.abc import Sequence

import polars as pl

from moetrace.parsers.nsys.identifiers import Strings
from moetrace.parsers.nsys.tables import Tables, decoded
from moetrace.rules.environment import affects_dispatch

# Only these arguments are kept, under the first spelling: a command line may hold an API key.
_WITH_VALUE = (
    ("--n-gpu-layers", "-ngl", "--gpu-layers"),
    ("--n-cpu-moe", "-ncmoe"),
    ("--override-tensor", "-ot"),
    ("--split-mode", "-sm"),
    ("--ubatch-size", "-ub"),
    ("--parallel", "-np"),
    ("--verbosity", "-lv", "--log-verbosity"),
    ("--spec-type",),
    ("--moe-expert-cache-size",),
)
_SWITCHES = (("--cpu-moe", "-cmoe"), ("--experimental-logs",), ("--moe-early-router",))


def streams(tables: Tables, strings: Strings) -> dict[str, bytes]:
    """`stderr` and `stdout`, where they are not empty."""
    found: dict[str, bytes] = {}
    for filename_id, content_id in tables.read("ProcessStreams", ["filenameId", "contentId"]).iter_rows():
        if stream := re.search(rb"(stderr|stdout)[^/\\]*\.log$", strings.raw(filename_id)):
            name = stream[1].decode()
            found[name] = found.get(name, b"") + strings.raw(content_id)
    return {name: found[name] for name in ("stderr", "stdout") if found.get(name)}


def settings(tables: Tables) -> dict[str, str] | None:
    """None if the export does not hold the environment."""
    rows = tables.read("META_DATA_CAPTURE", texts=["name", "value"])
    rows = pl.DataFrame([decoded(rows["name"]).fill_null(""), decoded(rows["value"]).fill_null("")])
    variables = rows.filter(pl.col("name").str.ends_with("ENVIRONMENT_VARIABLE"))["value"]
    position = pl.col("name").str.extract(r"ARGUMENT_([0-9]{1,9})$").cast(pl.Int64)
    arguments = rows.filter(position.is_not_null()).sort(position)["value"].to_list()
    if variables.is_empty() and not rows["name"].str.ends_with(":COMMAND").any():
        return None
    # Assignments also come as arguments, from `nsys profile env NAME=VALUE program`.
    assignments = (text.partition("=") for text in (*variables, *arguments))
    environment = {
        name: value[1:-1] if re.fullmatch(r'(?s)".*"', value) else value
        for name, equals, value in assignments
        if equals and affects_dispatch(name)
    }
    return environment | _kept_arguments(arguments)


def _kept_arguments(arguments: Sequence[str]) -> dict[str, str]:
    kept = {spellings[0]: "" for spellings in _SWITCHES if any(spelling in arguments for spelling in spellings)}
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        name, equals, value = argument.partition("=")
        kept |= {spellings[0]: value if equals else following for spellings in _WITH_VALUE if name in spellings}
    return kept
