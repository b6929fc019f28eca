"""Whatever the log says, the join neither loses GPU time nor counts any twice."""

import sqlite3
from contextlib import closing
from functools import cache

import polars as pl
import pytest
from properties import damage

import moetrace

SEEDS = 8
KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL"


@pytest.fixture(scope="module")
def expert_ns(capture_folder):
    return cache(lambda name: moetrace.load(capture_folder(name)).executions["gpu_ns"].sum())


def assert_conserved(capture, trace):
    with closing(sqlite3.connect(trace)) as database:
        count, total = database.execute(f'SELECT count(*), total("end" - start) FROM {KERNELS}').fetchone()
    kernels, timed = capture.kernels, capture.executions.drop_nulls("gpu_ns")
    assert (kernels.height, kernels["duration_ns"].sum()) == (count, total)
    claimed = kernels.drop_nulls("execution_id").group_by("execution_id").agg(pl.len(), pl.sum("duration_ns"))
    assert sorted(claimed.rows()) == sorted(timed.select("id", "kernels", "gpu_ns").rows())
    if "different_runs" not in capture.notes["code"]:  # then the verdicts follow the log, without time
        assert capture.decisions["gpu_ns"].sum() == timed["gpu_ns"].sum()
        assert capture.decisions["executions"].sum() == capture.executions.height
    assert capture.steps["gpu_ns"].sum() <= total


@pytest.mark.slow
def test_with_a_damaged_or_foreign_log(chance, database, log_text, expert_ns, tmp_path):
    name = chance.choice(damage.CAPTURES)
    first, *lines = log_text(name if chance.random() < 0.8 else "grouped-on").splitlines(keepends=True)
    print(name, [damage.rearrange(chance, lines) for _ in range(chance.randint(1, 3))])
    (log := tmp_path / "stderr.log").write_text("".join(["llama_model_loader: \n", first, *lines]))
    capture = moetrace.load(log, trace := database(name))
    assert_conserved(capture, trace)
    assert capture.executions["gpu_ns"].sum() == expert_ns(name)


def test_with_kernels_missing_from_the_trace(chance, database):
    trace = database(chance.choice((*damage.CAPTURES, "grouped-off-nvtx")))
    with closing(sqlite3.connect(trace)) as connection, connection:
        every = [row for (row,) in connection.execute(f"SELECT rowid FROM {KERNELS} ORDER BY start")]
        kept = list(every)
        print(trace.name, damage.rearrange(chance, kept, ("drop", "keep", "thin")))
        connection.executemany(f"DELETE FROM {KERNELS} WHERE rowid = ?", [(row,) for row in {*every} - {*kept}])
    assert_conserved(moetrace.load(trace), trace)
