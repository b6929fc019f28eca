import hashlib
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

import moetrace
from moetrace.parsers.nsys.program import find_nsys

THREAD = (1 << 48) | (77 << 24) | 5


def edit(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def test_other_peoples_exports_load_whole_and_raise_no_alarm(shared):
    folder = shared / "cases" / "nsys"
    cases = [case for case in json.loads((folder / "index.json").read_text()) if ".sqlite" in case["file"]]
    frames = {"KERNEL": "kernels", "RUNTIME": "api_calls", "MEMCPY": "copies", "GRAPH_TRACE": "hidden_graphs"}
    assert cases
    for case in cases:
        capture = moetrace.load(folder / case["file"])
        for table, frame in frames.items():
            assert getattr(capture, frame).height == case["row_counts"].get(f"CUPTI_ACTIVITY_KIND_{table}", 0)
        assert capture.executions.is_empty()
        assert {verdict.state for verdict in moetrace.explain(capture)} <= {"not_applicable", "unknown"}


def test_the_input_is_left_as_it_was(database, tmp_path):
    path = database("mixed-types").rename(tmp_path / "odd ?name#%20.db")
    before = hashlib.sha256(path.read_bytes()).digest()
    assert moetrace.load(path).executions.height == 279
    assert (hashlib.sha256(path.read_bytes()).digest(), list(tmp_path.iterdir())) == (before, [path])


@pytest.mark.parametrize(
    "script",
    [
        "DROP TABLE META_DATA_CAPTURE; DROP TABLE ANALYSIS_DETAILS; DROP TABLE CUPTI_ACTIVITY_KIND_MEMCPY",
        "ALTER TABLE TARGET_INFO_GPU RENAME COLUMN id TO deviceId",
        "ALTER TABLE CUPTI_ACTIVITY_KIND_KERNEL DROP COLUMN sharedMemoryExecuted",
        "UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET graphNodeId = 0 WHERE graphNodeId IS NULL",
        "UPDATE StringIds SET value = value || CAST(x'ff0a' AS TEXT) WHERE length(value) > 10000",
        "CREATE TABLE t AS SELECT * FROM CUPTI_ACTIVITY_KIND_KERNEL ORDER BY gridX;"
        "DROP TABLE CUPTI_ACTIVITY_KIND_KERNEL; ALTER TABLE t RENAME TO CUPTI_ACTIVITY_KIND_KERNEL",
    ],
)
@pytest.mark.slow
def test_other_schemas_give_the_same_executions(database, script):
    path = database("mixed-types")
    expected = moetrace.load(path).executions
    assert moetrace.load(edit(path, script)).executions.equals(expected)


@pytest.mark.parametrize("tables", [["KERNEL"], ["RUNTIME"], ["KERNEL", "RUNTIME", "MEMCPY"]])
def test_absent_tables(database, tables):
    path = edit(database("mixed-types"), "".join(f"DROP TABLE CUPTI_ACTIVITY_KIND_{table};" for table in tables))
    capture = moetrace.load(path)
    assert capture.executions.height == 279
    assert [verdict.state for verdict in moetrace.explain(capture)][:2] == ["partial", "engaged"]


def test_ranges_with_domains_nesting_and_registered_strings(database):
    path = database("grouped-off-nvtx")
    calls = [(start, start + 2, number) for number, start in enumerate((12, 32, 52, 72, 200), 1)]
    edit(
        path,
        f"""DELETE FROM NVTX_EVENTS; DELETE FROM ProcessStreams; DELETE FROM CUPTI_ACTIVITY_KIND_RUNTIME;
        DELETE FROM CUPTI_ACTIVITY_KIND_KERNEL WHERE rowid > 5;
        UPDATE CUPTI_ACTIVITY_KIND_KERNEL
            SET correlationId = rowid, globalPid = {THREAD - 5}, start = 1000 * rowid, "end" = 1001 * rowid;
        INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME
            (start, "end", correlationId, globalTid, eventClass, nameId, returnValue)
            VALUES {", ".join(f"({start}, {end}, {number}, {THREAD}, 0, 23, 0)" for start, end, number in calls)};
        INSERT INTO StringIds VALUES (99999, 'registered');
        INSERT INTO NVTX_EVENTS (start, "end", eventType, text, textId, globalTid, domainId) VALUES
            (30, 40, 59, NULL, 99999, {THREAD}, 1), (1, NULL, 75, 'mine', NULL, {THREAD}, 1),
            (2, NULL, 75, 'mine', NULL, {THREAD}, 1), (10, 100, 59, 'outer', NULL, {THREAD}, 0),
            (25, 60, 60, 'middle', NULL, {THREAD}, 0), (70, 73, 59, 'ends early', NULL, {THREAD}, 0),
            (5, NULL, 34, 'a mark', NULL, {THREAD}, 0), (0, 300, 59, 'other thread', NULL, {THREAD + 1}, 0),
            (150, 540000000000, 60, 'never closed', NULL, {THREAD}, 0)""",
    )
    capture = moetrace.load(path)
    assert capture.kernels["range"].to_list() == ["outer", "registered", "middle", "outer", "never closed"]
    assert capture.ranges.select("name", "domain", "depth", "duration_ns", "kernels", "gpu_ns").rows() == [
        ("outer", None, 0, 90, 4, 10),
        ("middle", None, 1, 35, 2, 5),
        ("registered", "mine", 2, 10, 1, 2),
        ("ends early", None, 1, 3, 0, 0),
        ("never closed", None, 0, None, 1, 5),
        ("other thread", None, 0, 300, 0, 0),
    ]


def test_a_parquet_export(database, tmp_path):
    path, folder = database("grouped-off-nvtx"), tmp_path / "report_pqtdir"
    folder.mkdir()
    with closing(sqlite3.connect(path)) as connection:
        for (table,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            rows = pl.read_database(f"SELECT * FROM {table}", connection, infer_schema_length=None)
            unsigned = {name: pl.UInt64 for name in ("globalTid", "correlationId", "shortName") if name in rows}
            rows.cast(unsigned, strict=False).write_parquet(folder / f"{table}.parquet")
    expected, capture = moetrace.load(path), moetrace.load(folder)
    assert capture.kernels.equals(expected.kernels)
    assert capture.executions.drop("file").equals(expected.executions.drop("file"))


@pytest.mark.parametrize("kept", [50, 4096, 500_000, -100])
def test_a_cut_database(cli, database, kept):
    path = database("mixed-types")
    path.write_bytes(path.read_bytes()[:kept])
    result = cli("explain", path)
    assert (result.status, result.out) == (2, "")
    assert result.err == f"moetrace: {path}: the database is cut short; copy or export it again\n"


def test_a_foreign_database(cli, tmp_path):
    result = cli("explain", edit(tmp_path / "notes.db", "CREATE TABLE notes (text)"))
    assert result.status == 2
    assert "notes.db: not an Nsight Systems export" in result.err


@pytest.mark.parametrize("named", ["./nsys", Path("./nsys")])
def test_nsys_in_the_current_folder(named, tmp_path, monkeypatch):
    (tmp_path / "nsys").touch(mode=0o755)
    monkeypatch.chdir(tmp_path)
    assert find_nsys(named) == tmp_path / "nsys"
