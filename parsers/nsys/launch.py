"""What a report holds of the profiled program: its output, and the settings that affect dispatch and placement."""

import re

import polars as pl

from moetrace.parsers.nsys.identifiers import Strings
from moetrace.parsers.nsys.tables import Tables, decoded
from moetrace.rules.environment import affects_dispatch
from moetrace.rules.flags import names_llama_program, pick_flags


def streams(tables: Tables, strings: Strings) -> dict[str, bytes]:
    """`stderr` and `stdout`, where they are not empty."""
    found: dict[str, bytes] = {}
    for filename_id, content_id in tables.read("ProcessStreams", ["filenameId", "contentId"]).iter_rows():
        if stream := re.search(rb"(stderr|stdout)[^/\\]*\.log$", strings.raw(filename_id)):
            name = stream[1].decode()
            found[name] = found.get(name, b"") + strings.raw(content_id)
    return {name: found[name] for name in ("stderr", "stdout") if found.get(name)}


def settings(tables: Tables) -> dict[str, str] | None:
    """The variables that affect dispatch. None if the export does not hold the environment."""
    launch = _launch(tables)
    if launch is None:
        return None
    command, environment = launch
    # Assignments also come as arguments, from `nsys profile env NAME=VALUE program`.
    return {name: value for name, value in (environment | _assignments(command)).items() if affects_dispatch(name)}


def arguments(tables: Tables) -> list[tuple[str, str]]:
    """The listed flags, in order and under their long names. Others are left out: one may be an API key."""
    command, environment = _launch(tables) or ([], {})
    return [(setting.name, setting.kept_text) for setting in pick_flags(command, environment)]


def arguments_known(tables: Tables) -> bool:
    """Whether a flag that `arguments` lacks was not given. A script may add flags of its own."""
    command, _ = _launch(tables) or ([], {})
    return names_llama_program(command)


def _launch(tables: Tables) -> tuple[list[str], dict[str, str]] | None:
    rows = tables.read("META_DATA_CAPTURE", texts=["name", "value"])
    rows = pl.DataFrame([decoded(rows["name"]).fill_null(""), decoded(rows["value"]).fill_null("")])
    variables = rows.filter(pl.col("name").str.ends_with("ENVIRONMENT_VARIABLE"))["value"].to_list()
    program = rows.filter(pl.col("name").str.ends_with(":COMMAND"))["value"].head(1).to_list()
    position = pl.col("name").str.extract(r"ARGUMENT_([0-9]{1,9})$").cast(pl.Int64)
    words = rows.filter(position.is_not_null()).sort(position)["value"].to_list()
    return (program + words, _assignments(variables)) if variables or program else None


def _assignments(texts: list[str]) -> dict[str, str]:
    return {
        name: value[1:-1] if re.fullmatch(r'(?s)".*"', value) else value
        for name, equals, value in (text.partition("=") for text in texts)
        if equals
    }
