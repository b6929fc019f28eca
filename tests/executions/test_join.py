"""The join on real captures that were cut, thinned, doubled or mixed up."""

import random
import re
import sqlite3
from contextlib import closing

import polars as pl
import pytest

import moetrace

ACTIVITY = [f"CUPTI_ACTIVITY_KIND_{kind}" for kind in ("KERNEL", "RUNTIME", "MEMCPY")]
FACTS = ("start_ns", "gpu_ns", "type", "width", "path", "variant", "reason", "mode", "fused")


def edit(path, *statements):
    with closing(sqlite3.connect(path)) as connection, connection:
        for statement in statements:
            connection.execute(statement)
    return path


def keep_between(path, start, end):
    return edit(path, *(f"DELETE FROM {table} WHERE start < {start} OR start >= {end}" for table in ACTIVITY))


def timed(capture, *columns):
    return capture.executions.drop_nulls("start_ns").sort("pid", "start_ns").select(columns)


def warnings(capture):
    return {notice.code for notice in moetrace.explain(capture).warnings}


def written(tmp_path, text):
    (tmp_path / "stderr.log").write_text(text)
    return tmp_path / "stderr.log"


@pytest.mark.parametrize(("first", "last"), [(0, 200), (100, 602), (131, 420), (37, 90), (270, 333)])
@pytest.mark.slow
def test_a_trace_that_starts_late_or_ends_early(database, first, last):
    path = database("grouped-on")
    whole = timed(moetrace.load(path), *FACTS, "node", "line")
    part = moetrace.load(keep_between(path, whole["start_ns"][first], whole["start_ns"][last]))
    assert part.executions.height == 603
    assert timed(part, *FACTS, "node", "line").equals(whole[first:last])


def test_a_trace_inside_one_stretch_of_replays_is_called_ambiguous(database):
    path = database("grouped-on")
    whole = moetrace.load(path)
    replays = whole.steps.filter(mode="replay")["start_ns"]
    part = moetrace.load(keep_between(path, replays[2], replays[4]))
    assert "ambiguous_offset" in warnings(part)
    assert timed(part, *FACTS, "node").equals(
        timed(whole, *FACTS, "node").filter(pl.col("start_ns").is_between(replays[2], replays[4]))
    )


@pytest.mark.parametrize("part", [slice(None, 700), slice(600, None), slice(400, 900)])
@pytest.mark.slow
def test_a_log_that_is_shorter_than_the_trace(database, log_text, tmp_path, part):
    path = database("grouped-on")
    lines = log_text("grouped-on").splitlines(keepends=True)[part]
    cut = moetrace.load(path, written(tmp_path, "".join(lines)))
    assert cut.executions.height == 603
    assert timed(cut, *FACTS).equals(timed(moetrace.load(path), *FACTS))
    assert "different_runs" not in warnings(cut)


def test_lost_lines_do_not_shift_the_rest(database, log_text, tmp_path):
    path = database("graphs-disabled")
    lines = log_text("graphs-disabled").splitlines(keepends=True)
    fused = [i for i, line in enumerate(lines) if "event=mmvq" in line and "event=mmvq" in lines[i - 1]]
    for index in (fused[10], fused[60]):
        lines[index] = "lost\n"
    thinned, whole = moetrace.load(path, written(tmp_path, "".join(lines))), moetrace.load(path)
    assert timed(thinned, *FACTS).equals(timed(whole, *FACTS))
    assert (timed(thinned, "line")["line"] == timed(whole, "line")["line"]).sum() == 277


@pytest.mark.parametrize(
    ("log", "trace"),
    [
        ("mixed-types", "mixed-types-flag-true"),
        ("grouped-on", "mixed-types"),
        ("grouped-on", "graphs-disabled"),
        ("grouped-on", "graph-churn"),
        ("grouped-on", "upstream-q4km"),
        ("mixed-types-flag-true", "graph-level-trace"),
    ],
)
@pytest.mark.slow
def test_different_runs_are_not_joined(capture_folder, log, trace):
    alone = capture_folder(log) / "stderr.log.xz"
    capture = moetrace.load(alone, capture_folder(trace) / "trace.sqlite.xz")
    assert "different_runs" in warnings(capture)
    assert capture.executions.drop_nulls("line")["gpu_ns"].count() == 0
    assert moetrace.explain(capture).verdicts[:2] == moetrace.explain(moetrace.load(alone)).verdicts[:2]


def two_processes(database):
    """One trace with the work of two real runs, which use different types and switches."""
    first, second = database("mixed-types"), database("grouped-off-nvtx")
    expected = pl.concat(timed(moetrace.load(path), "pid", *FACTS) for path in (first, second)).sort("pid", "start_ns")
    shifted = {"demangledName", "shortName", "nameId"}
    with closing(sqlite3.connect(first)) as connection, connection:
        connection.execute("ATTACH ? AS other", [str(second)])
        connection.execute("INSERT INTO StringIds SELECT id + 100000, value FROM other.StringIds")
        for table in ACTIVITY:
            names = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]
            columns = ", ".join(f'"{name}"' + " + 100000" * (name in shifted) for name in names)
            connection.execute(f"INSERT INTO {table} SELECT {columns} FROM other.{table}")
    return first, expected


def interleaved(texts, seed, longest):
    rng, queues, mixed = random.Random(seed), [text.splitlines(keepends=True) for text in texts], []
    while queues := [queue for queue in queues if queue]:
        queue, count = rng.choice(queues), rng.randint(1, longest)
        mixed += queue[:count]
        del queue[:count]
    return "".join(mixed)


@pytest.mark.parametrize("longest", [2, 15, 200])
@pytest.mark.slow
def test_two_processes_on_one_stderr(database, log_text, tmp_path, longest):
    path, expected = two_processes(database)
    log = written(tmp_path, interleaved([log_text("mixed-types"), log_text("grouped-off-nvtx")], 1, longest))
    capture = moetrace.load(path, log)
    assert capture.executions.height == 279 + 603
    assert timed(capture, "pid", *FACTS).equals(expected)
    assert moetrace.explain(capture)["cuda_graph"].state == "engaged"


def test_two_processes_one_after_the_other(database, log_text, tmp_path):
    path, expected = two_processes(database)
    capture = moetrace.load(path, written(tmp_path, log_text("grouped-off-nvtx") + log_text("mixed-types")))
    assert timed(capture, "pid", *FACTS).equals(expected)
    assert capture.executions["line"].count() == 279 + 603


@pytest.mark.parametrize("name", ["grouped-on", "graphs-disabled"])
def test_an_interleaved_log_alone_does_not_invent_steps(log_text, tmp_path, name):
    capture = moetrace.load(written(tmp_path, interleaved([log_text(name)] * 2, 2, 6)))
    explanation = moetrace.explain(capture)
    assert "shared_stderr" in warnings(capture)
    assert (explanation["grouped"].state, explanation["cuda_graph"].state) == ("engaged", "unknown")
    assert capture.executions.height == 2 * len(re.findall(r"event=mmvq|path=mmq", log_text(name)))


def test_hidden_graphs_without_a_log_are_filled_from_their_warm_up(database):
    path = database("graph-level-trace")
    columns = ("type", "width", "path", "variant", "mode", "gpu_ns")
    logged = moetrace.load(path).executions.select(columns)
    assert moetrace.load(edit(path, "DROP TABLE ProcessStreams")).executions.select(columns).equals(logged)


def test_hidden_graphs_whose_warm_up_is_missing_leave_grouped_unknown(database):
    path = edit(database("graph-level-trace"), "DROP TABLE ProcessStreams", "DROP TABLE CUPTI_ACTIVITY_KIND_RUNTIME")
    edit(path, "DELETE FROM CUPTI_ACTIVITY_KIND_KERNEL WHERE rowid > 150")
    assert moetrace.explain(moetrace.load(path))["grouped"].state == "unknown"


def test_one_expert_per_token_is_told_from_dense_work(database, log_text, tmp_path):
    """With top_k 1, the kernel of a single token has the launch shape of a dense matmul."""
    path = database("graph-churn")
    expected = timed(moetrace.load(path), *FACTS)
    family = "SELECT id FROM StringIds WHERE value LIKE 'mul_mat_vec_q%' OR value = 'quantize_q8_1'"
    edit(path, f"UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET gridY = 1 WHERE shortName IN ({family})")
    text = re.sub(r"width=(\d+) pairs=\d+", r"width=\1 pairs=\1", log_text("graph-churn"))
    capture = moetrace.load(path, written(tmp_path, text.replace("top_k=8", "top_k=1").replace("ne11=8", "ne11=1")))
    assert timed(capture, *FACTS).equals(expected)
    assert capture.executions["line"].count() == expected.height


@pytest.mark.parametrize("nth", [0, 3, 5])
@pytest.mark.slow
def test_a_trace_that_starts_between_a_capture_and_its_launch(database, nth):
    path = database("grouped-on")
    whole = moetrace.load(path)
    step = whole.steps.filter(mode="capture")["start_ns"][nth]
    launch = whole.api_calls.filter(pl.col("start_ns") < step, name="cudaGraphLaunch")["start_ns"].max()
    part = moetrace.load(keep_between(path, launch, 2**62))
    assert part.executions.height == 603
    assert timed(part, *FACTS, "line").equals(timed(whole, *FACTS, "line").filter(pl.col("start_ns") >= step))


@pytest.mark.parametrize("lines", range(270, 400, 13))
@pytest.mark.slow
def test_a_log_that_starts_anywhere_doubles_nothing(database, log_text, tmp_path, lines):
    tail = "".join(log_text("grouped-on").splitlines(keepends=True)[-lines:])
    capture = moetrace.load(database("grouped-on"), written(tmp_path, tail))
    assert (capture.executions.height, capture.steps.height) == (603, 68)


def test_a_log_without_its_graph_lines_takes_the_replays_from_the_trace(database, log_text, tmp_path):
    path = database("mixed-types-flag-true")
    capture = moetrace.load(path, written(tmp_path, re.sub(".*event=graph.*\n", "", log_text("mixed-types-flag-true"))))
    assert timed(capture, *FACTS).equals(timed(moetrace.load(path), *FACTS))
    assert (capture.executions.height, moetrace.explain(capture)["cuda_graph"].state) == (279, "engaged")


def test_a_log_is_held_against_the_reports_own_stderr(capture_folder, log_text, tmp_path):
    trace, text = capture_folder("mixed-types") / "trace.sqlite.xz", log_text("mixed-types")
    rerun = moetrace.load(trace, written(tmp_path, re.sub(r"time = +(\d)", r"time = 7\1", text)))
    assert (warnings(rerun), rerun.executions["gpu_ns"].count()) == ({"different_runs"}, 279)
    logger_only = moetrace.load(trace, written(tmp_path, re.sub(".*dflash-mmid.*\n", "", text)))
    assert warnings(logger_only) == {"report_has_telemetry"}


def test_processes_that_take_turns_by_whole_steps_are_noticed(log_text, tmp_path):
    start, tag, telemetry = log_text("mixed-types").partition("[dflash-mmid]")
    banner, mark, load = start.partition("llama_model_load")
    capture = moetrace.load(written(tmp_path, banner * 2 + (mark + load) * 2 + (tag + telemetry) * 2))
    assert "shared_stderr" in warnings(capture)


def test_a_launchers_banner_is_no_second_writer(log_text, tmp_path):
    text = log_text("mixed-types")
    assert not warnings(moetrace.load(written(tmp_path, text.partition("llama_model_load")[0] + text)))


def test_without_api_calls_eager_steps_cannot_be_counted(database):
    capture = moetrace.load(edit(database("upstream-q4km"), "DROP TABLE CUPTI_ACTIVITY_KIND_RUNTIME"))
    assert (moetrace.explain(capture)["cuda_graph"].state, warnings(capture)) == ("unknown", {"no_api_calls"})
