"""Real logs and tables, as they arrive, give the frames of the clean file."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
from pathlib import Path

import pytest
from inputs import forms
from inputs.forms import assert_same
from xopen import xopen

import moetrace
from moetrace.parsers.log.reader import read_log
from moetrace.parsers.text import read_text

pytestmark = pytest.mark.slow

ANY_TEXT = forms.COLLECTORS | forms.TERMINALS | forms.ENCODINGS
LOG_FORMS = ANY_TEXT | forms.LOGS_ONLY


def test_the_samples_have_something_to_lose(clean):
    assert (clean("fork").decisions["executions"].sum(), clean("fork").timings.height) == (279, 4)
    assert min(clean("upstream").graph_messages.height, clean("cache").cache.height, clean("own").events.height) > 0
    assert min(clean(name).benchmarks.height for name in ("markdown", "csv", "json", "jsonl")) > 0


@pytest.mark.parametrize("name", ["fork", "upstream", "cache"])
@pytest.mark.parametrize("form", LOG_FORMS)
def test_a_log(form, name, sample, clean, load_text):
    assert_same(load_text(LOG_FORMS[form](sample(name))), clean(name))


@pytest.mark.parametrize("form", ["docker json of a terminal", "generated text", "markdown escapes", "crlf"])
def test_a_log_of_our_own_kernels(form, sample, clean, load_text):
    assert_same(load_text(LOG_FORMS[form](sample("own"))), clean("own"))


@pytest.mark.parametrize("name", ["markdown", "csv", "json"])
@pytest.mark.parametrize("form", ANY_TEXT)
def test_a_table(form, name, sample, clean, load_text):
    assert_same(load_text(ANY_TEXT[form](sample(name))), clean(name))


def test_a_table_and_a_log_in_one_docker_file(sample, clean, load_text):
    capture = load_text(forms.COLLECTORS["docker json"](sample("jsonl") + sample("fork")))
    assert capture.benchmarks.equals(clean("jsonl").benchmarks)
    assert capture.events.drop("line").equals(clean("fork").events.drop("line"))


@pytest.mark.parametrize("name", ["fork", "cache", "markdown"])
def test_pasted_into_an_issue(name, sample, clean, load_text):
    pasted = f"It is slow.\n\n<details><summary>Log</summary>\n\n```text\n{sample(name)}```\n</details>\n\nAny idea?"
    assert_same(load_text(pasted), clean(name), lines=False)


def test_lines_inside_another_loggers_strings(sample, clean, load_text):
    logged = forms.each(lambda line, n: f'level=info msg="{line}\\n" n={n}')(sample("fork"))
    assert load_text(logged).events.equals(clean("fork").events)


def test_timings_in_a_locale_with_decimal_commas(sample, clean, load_text):
    local = forms.each(lambda line, _: line.replace(".", ",") if " time =" in line else line)(sample("fork"))
    assert_same(load_text(local), clean("fork"))


def spreadsheet(text, delimiter=",", cell=lambda value: value, title=lambda value: value, above=""):
    header, *rows = csv.reader(text.splitlines())
    saved = io.StringIO()
    csv.writer(saved, delimiter=delimiter).writerows([map(title, header), *(map(cell, row) for row in rows)])
    return above + saved.getvalue()


def grouped_digits(value):
    return (
        f"{float(value):,.6f}" if re.fullmatch(r"\d+\.\d+", value) else f"{int(value):,}" if value.isdigit() else value
    )


def in_german(value):
    return grouped_digits(value).translate({44: 46, 46: 44}) if re.fullmatch(r"[\d.]+", value) else value


SPREADSHEETS = {
    "semicolons": {"delimiter": ";"},
    "decimal commas": {"delimiter": ";", "cell": lambda value: re.sub(r"^(\d+)\.(\d+)$", r"\1,\2", value)},
    "thousands separators": {"cell": grouped_digits},
    "both, in German": {"delimiter": ";", "cell": in_german},
    "title rows": {"above": "Benchmark of Tuesday,,\n\n"},
    "upper case": {"title": str.upper},
}


@pytest.mark.parametrize("form", SPREADSHEETS)
def test_a_table_saved_by_a_spreadsheet(form, sample, clean, load_text):
    columns = ("test", "width", "time_ns", "rate", "rate_stddev")
    saved = load_text(spreadsheet(sample("csv"), **SPREADSHEETS[form]))
    assert saved.benchmarks.select(columns).equals(clean("csv").benchmarks.select(columns))


def zstd(content):
    packed = io.BytesIO()
    packed.close = lambda: None
    with xopen(packed, "wb", format="zst", threads=0) as stream:
        stream.write(content)
    return packed.getvalue()


@pytest.mark.parametrize("compress", [gzip.compress, lzma.compress, bz2.compress, zstd])
def test_compressed_whatever_the_name_and_in_several_parts(compress, sample, clean, load_text):
    content = sample("fork").encode("utf-16")
    assert_same(load_text(compress(content[:9001]) + compress(content[9001:])), clean("fork"))


def test_a_wrapped_log_still_joins_its_trace(sample, load_text, database):
    trace = database("mixed-types")
    expected = load_text(sample("fork"), trace)
    assert expected.executions["gpu_ns"].count() == expected.executions["line"].count() == 279
    assert_same(load_text(forms.COLLECTORS["docker json"](sample("fork")).encode("utf-16"), trace), expected)


def test_several_runs_in_one_file(sample, clean, load_text):
    both = load_text(sample("fork") + sample("flag-off"))
    for run, name in enumerate(("fork", "flag-off")):
        columns = ("node", "type", "width", "path", "variant", "reason", "mode")
        assert both.executions.filter(run=run).select(columns).equals(clean(name).executions.select(columns))
    assert "several_runs" in [notice.code for notice in moetrace.explain(both).warnings]


def test_a_line_across_two_blocks(sample, clean, load_text, monkeypatch):
    monkeypatch.setattr("moetrace.parsers.text.BLOCK_BYTES", 1001)
    assert_same(load_text(forms.ENCODINGS["powershell"](sample("fork"))), clean("fork"))


def test_minified_json_has_all_its_rows(sample, clean, load_text):
    minified = load_text(json.dumps(json.loads(sample("json")), separators=(",", ":")))
    assert minified.tables["rows"].to_list() == clean("json").tables["rows"].to_list() == [10]


@pytest.mark.parametrize("name", ["csv", "json", "jsonl"])
def test_whole_numbers_saved_with_a_point(name, sample, clean, load_text):
    text = sample(name)
    if name == "csv":
        saved = spreadsheet(text, cell=lambda value: value + ".0" * value.isdigit())
    else:
        saved = re.sub(r'(": \d+)(?=[,\s])', r"\1.0", text)
    assert saved != text
    assert_same(load_text(saved), clean(name))


@pytest.mark.parametrize("place", [r"$", r"(?= type=\w+ )", r"(?= step=)"])
def test_a_key_that_differs_on_every_line_makes_no_new_kinds(place, sample, clean, load_text):
    stamp = forms.each(lambda line, n: re.sub(place, f" t_us={n}", line, count=1) if "[dflash-mmid]" in line else line)
    text = stamp(sample("own"))
    if "type" in place:  # a name runs up to the type
        text = re.sub(r"( t_us=\d+)( type=\w+)", r"\2\1", text)
    events = load_text(text).events
    assert events.drop("extra").equals(clean("own").events.drop("extra"))
    assert events["extra"].to_list() == [f"t_us={line - 1}" for line in events["line"]]
    assert read_log([text], "log").kinds.equals(read_log([sample("own")], "log").kinds)


@pytest.mark.parametrize("form", ["compact", "with a time", "docker json", "journald"])
def test_json_telemetry(form, load_text):
    text = read_text(Path(__file__).parents[1] / "formats/telemetry-v1.jsonl.xz")
    saved = {
        "compact": forms.each(lambda line, _: json.dumps(json.loads(line), separators=(",", ":"))),
        "with a time": forms.each(lambda line, n: json.dumps(json.loads(line) | {"at": f"T{n}"})),
    } | forms.COLLECTORS
    found, expected = load_text(saved[form](text)), load_text(text)
    assert found.events["extra"].n_unique() == (48 if form == "with a time" else 1)
    for name in ("executions", "settings", "devices", "graph_messages", "facts"):
        assert getattr(expected, name).height, name
        assert getattr(found, name).equals(getattr(expected, name)), name
