"""Executions, layers and CUDA graphs where a pass is many backend graphs, against truth.csv."""

import sqlite3
from contextlib import closing

import polars as pl
import pytest

import moetrace

pytestmark = pytest.mark.slow

STOCK = (
    *("stock-gpu", "oss-gpu", "two-devices", "cpu-experts", "cpu-experts-pinned", "cpu-experts-ub2048"),
    *("no-op-offload", "fit", "partial-ngl", "down-on-cpu", "quiet", "draft"),
)
IK = ("ik-gpu", "ik-cpu-experts", "ik-repacked")


def beside_truth(capture, folder):
    """Each execution with the row of truth.csv in which it starts: one of ik_llama.cpp's can hold two."""
    truth = pl.read_csv(folder / "truth.csv").with_columns(pl.col("fused") == 1).sort("start_ns")
    return capture.executions.sort("start_ns").join_asof(truth, on="start_ns", suffix="_true"), truth


@pytest.mark.parametrize("name", [*STOCK, *IK])
def test_with_the_log(capture_folder, name):
    folder = capture_folder(f"host-experts/{name}")
    capture = moetrace.load(folder)
    rows, truth = beside_truth(capture, folder)
    for column in ("layer", "width", "mode", *(("type", "fused", "gpu_ns") if name in STOCK else ())):
        assert rows[column].to_list() == rows[f"{column}_true"].to_list(), column
    assert (rows["gpu_ns"].sum(), rows["fused"].sum()) == (truth["gpu_ns"].sum(), truth["fused"].sum())
    graphs = moetrace.explain(capture)["cuda_graph"]
    assert (graphs.state, [found.code for found in graphs.blockers if not found.expected]) == ("engaged", [])


@pytest.mark.parametrize(
    ("name", "least_share"),
    [("cpu-experts", 1), ("down-on-cpu", 1), ("partial-ngl", 0.15), ("ik-cpu-experts", 1), ("two-devices", 0)],
)
def test_layers_without_the_log_are_never_wrong(capture_folder, database, name, least_share):
    path = database(f"host-experts/{name}")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("DROP TABLE ProcessStreams")
    rows, _ = beside_truth(moetrace.load(path), capture_folder(f"host-experts/{name}"))
    assert rows["layer"].count() >= least_share * rows.height
    assert (rows["layer"] == rows["layer_true"]).all()


@pytest.mark.parametrize("name", ["partial-ngl", "fit"])
@pytest.mark.parametrize("cut", ["start < {}", "start >= {}"])
@pytest.mark.parametrize("execution", [42, 153])
def test_layers_of_a_pass_that_is_cut_are_never_wrong(capture_folder, database, name, cut, execution):
    folder, path = capture_folder(f"host-experts/{name}"), database(f"host-experts/{name}")
    when = cut.format(pl.read_csv(folder / "truth.csv")["start_ns"].sort()[execution])
    with closing(sqlite3.connect(path)) as connection, connection:
        for kind in ("KERNEL", "RUNTIME", "MEMCPY"):
            connection.execute(f"DELETE FROM CUPTI_ACTIVITY_KIND_{kind} WHERE {when}")
    rows, _ = beside_truth(moetrace.load(path), folder)
    assert rows["layer"].count() > rows.height / 2
    assert (rows["layer"] == rows["layer_true"]).all()


def test_an_up_whose_down_is_on_the_cpu_is_no_down(capture_folder):
    executions = moetrace.load(capture_folder("host-experts/down-on-cpu")).executions
    assert set(executions.filter(role="down")["width"]) == {76, 512}
