"""The log names the kernel that nsys saw. The trace is read with plain SQL here, to rely on no part of `load`."""

import re
import sqlite3
from contextlib import closing

import polars as pl
import pytest
from runtime.planted import ALL, VARIANT_SWITCHES

import moetrace

MATMULS = """
    SELECT value, graphNodeId IS NOT NULL FROM CUPTI_ACTIVITY_KIND_KERNEL JOIN StringIds ON id = shortName
    WHERE value LIKE 'moetrace_mm%' AND value NOT LIKE '%fixup%' ORDER BY start
"""


def seen_by_nsys(recording):
    with closing(sqlite3.connect(recording / "trace.sqlite")) as trace:
        return trace.execute(MATMULS).fetchall()


def logged(recording):
    """The fields of each execution, from all of its lines."""
    executions = {}
    for line in re.findall(r"event=(?:dispatch|mmvq) .*", (recording / "stderr.log").read_text()):
        fields = dict(word.split("=") for word in line.split())
        executions.setdefault(fields["id"], {}).update(fields)
    return list(executions.values())


def kernel_of(fields):
    path = f"mmvq_{fields['variant']}" if "variant" in fields else fields["path"]
    return f"moetrace_{path}_{fields['type']}" + "_fused" * int(fields["fused"])


@pytest.mark.parametrize("variant", VARIANT_SWITCHES)
def test_eager_steps(planted, variant):
    recording = planted / f"{variant}-eager"
    executions = logged(recording)
    assert seen_by_nsys(recording) == [(kernel_of(fields), False) for fields in executions]
    assert {(fields["type"], fields["width"], fields.get("variant")) for fields in executions} == {
        (kind, width, None if kind == "f16" else "single" if width == "1" else variant)
        for kind in ("f16", "q4_K", "q6_K")
        for width in "128"
    }


@pytest.mark.parametrize("variant", VARIANT_SWITCHES)
def test_captured_and_replayed_steps(planted, variant):
    """Each width runs three steps. The third is a replay, which logs nothing and runs what the second captured."""
    recording = planted / f"{variant}-graphs"
    executions = logged(recording)
    expected = [
        (kernel_of(fields), in_graph)
        for first in (0, 3, 6)
        for step, in_graph in ((first, False), (first + 1, True), (first + 1, True))
        for fields in executions
        if fields["step"] == str(step)
    ]
    assert seen_by_nsys(recording) == expected
    assert {fields["variant"] for fields in executions} == {"single", variant}


@pytest.mark.parametrize("name", ALL)
@pytest.mark.slow
def test_load_gives_every_execution_its_own_kernel(planted, name):
    capture = moetrace.load(planted / name)
    executions, kernels = capture.executions.lazy().collect(), capture.kernels.lazy().collect()
    assert executions["gpu_ns"].null_count() == 0
    matmuls = kernels.filter(pl.col("name").cast(pl.String).str.contains("^moetrace_mm"), pl.col("stage") != "fixup")
    joined = matmuls.select("execution_id", "name").join(executions, left_on="execution_id", right_on="id")
    assert len(joined) == len(seen_by_nsys(planted / name)) == (executions["path"] != "sync_fallback").sum()
    for row in joined.to_dicts():
        assert row["name"] == kernel_of({key: value for key, value in row.items() if value is not None})
