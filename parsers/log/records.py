"""Takes lines out of the JSON records of Docker, journald and llama.cpp's own `--log-jsonl`."""

import json

import polars as pl

_DOCKER_RECORD = r'\{\s*"(?:log|stream|time)"\s*:.*\}'
_JOURNAL_MESSAGE = r'"MESSAGE"\s*:\s*("(?:[^"\\]|\\.)*"|\[[0-9, ]*\])'
_LLAMA_RECORD = r'\{\s*"(?:type|time|level|msg)"\s*:.*\}'
_LEVELS = {"debug": "D ", "info": "I ", "warn": "W ", "error": "E "}  # `cont` and `none` have no prefix
_MESSAGE_START = r"^(?:[a-z_]+: |(?:srv|slot|cmn) )"

_TEXT = pl.col("text")


def out_of_collectors(lines: pl.Series, text: str) -> pl.Series:
    if '"log"' in text:
        logged = lines.str.extract(_DOCKER_RECORD, 0).str.json_path_match("$.log")
        lines = _one_line(logged).fill_null(lines)
    if '"MESSAGE"' in text:
        message = lines.str.extract(_JOURNAL_MESSAGE)
        in_bytes = message.str.starts_with("[").arg_true()  # how journald writes a line with control characters
        logged = message.str.json_path_match("$")
        if len(in_bytes):
            logged = logged.scatter(in_bytes, [_from_bytes(numbers) for numbers in message.gather(in_bytes)])
        lines = _one_line(logged).fill_null(lines)
    return lines


def out_of_llama_records(lines: pl.DataFrame) -> pl.DataFrame:
    """The lines that llama.cpp prints without `--log-jsonl`, each under the number of the record that starts it.

    A record holds a fragment of a line, or several lines. One that starts none leaves an empty line.
    """
    record = _TEXT.str.extract(_LLAMA_RECORD, 0)
    is_log = _TEXT.str.contains(r'"type"\s*:\s*"log"')
    lines = lines.with_columns(message=pl.when(is_log).then(record).str.json_path_match("$.msg"))
    printed = _printed(lines.drop_nulls("message"))
    rest = lines.join(printed, on="line", how="anti")
    rest = rest.select("line", pl.when(pl.col("message").is_null()).then(_TEXT).fill_null(""))
    return pl.concat([rest, printed]).sort("line", maintain_order=True)


def _printed(records: pl.DataFrame) -> pl.DataFrame:
    level = _TEXT.str.extract(r'"level"\s*:\s*"([a-z]+)"').replace_strict(_LEVELS, default=None, return_dtype=pl.String)
    piece, line = pl.col("piece"), pl.col("line")
    pieces = (
        records.select("line", prefix=_clock() + level, piece=pl.col("message").str.split("\n"))
        .explode("piece")
        .with_columns(
            ends=line.eq_missing(line.shift(-1)), prefix=pl.when(line.ne_missing(line.shift())).then("prefix")
        )
        .filter(pl.col("ends") | (piece != ""))
    )
    lacked_its_break = pl.col("prefix").is_not_null() & piece.str.contains(_MESSAGE_START)
    starts = pl.col("ends").shift(fill_value=True) | lacked_its_break
    joined = pieces.group_by(number=starts.cum_sum(), maintain_order=True).agg(
        pl.first("line", "prefix"), piece.str.join("")
    )
    return joined.select("line", text=pl.col("prefix").fill_null("") + piece)


def _clock() -> pl.Expr:
    """Minutes, seconds, milliseconds and microseconds since the start, which a record has as microseconds."""
    time = _TEXT.str.extract(r'"time"\s*:\s*([0-9]{1,15})[,} ]').cast(pl.Int64)
    parts = ((time // 60_000_000, 1), (time // 1_000_000 % 60, 2), (time // 1000 % 1000, 3), (time % 1000, 3))
    return (pl.concat_str((part.cast(pl.String).str.zfill(n) for part, n in parts), separator=".") + " ").fill_null("")


def _one_line(logged: pl.Series) -> pl.Series:
    return logged.str.strip_chars_end("\r\n").str.replace_all("\n", " ", literal=True)


def _from_bytes(numbers: str) -> str:
    try:
        return bytes(json.loads(numbers)).decode(errors="replace")
    except ValueError:
        return ""
