"""Against a real Dask scheduler and workers, each a process of its own on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from moetrace.surveying import survey

distributed = pytest.importorskip("distributed")

NAMES = ("mixed-types", "mixed-types-flag-true", "graphs-disabled", "graph-churn", "f16-layer", "no-telemetry")
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes = folder, {}
        self.file = folder / "scheduler.json"

    def start(self, name, *arguments):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK, "--scheduler-file", self.file]
        env = os.environ | {"TMPDIR": str(self.folder)}
        self.processes[name] = subprocess.Popen(command, cwd=self.folder, env=env, stderr=subprocess.DEVNULL)

    def add_workers(self, *names):
        for name in names:
            self.start(name, "worker", "--name", name, "--nthreads", "1", "--no-nanny")
        self.client.wait_for_workers(len(names), timeout=60)

    def finished(self):
        return sum(map(len, self.client.has_what().values()))


@pytest.fixture
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.start("scheduler", "scheduler", "--port", "0")
        with distributed.Client(scheduler_file=cluster.file, timeout=60, set_as_default=False) as cluster.client:
            cluster.address = json.loads(cluster.file.read_text())["address"]
            yield cluster
    finally:
        for process in cluster.processes.values():
            process.kill()
            process.wait()


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


@pytest.mark.slow
def test_a_worker_killed_in_mid_run_leaves_the_same_table(cluster, capture_folder, tmp_path, monkeypatch, cli):
    for name in NAMES:
        shutil.copytree(capture_folder(name), tmp_path / name)
    monkeypatch.chdir(tmp_path)  # the workers are elsewhere
    inputs = [*NAMES, "missing"]
    cluster.add_workers("victim", "survivor")
    victim = next(key for key, info in cluster.client.scheduler_info()["workers"].items() if info["name"] == "victim")
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(survey, *inputs, scheduler=cluster.address)
        until(lambda: list(cluster.folder.glob("moetrace-*/*")) and cluster.client.processing()[victim])
        cluster.processes["victim"].kill()
        assert not running.done()
        on_cluster = running.result(120)
    assert len(cluster.client.nthreads()) == 1
    local = survey(*inputs)
    assert on_cluster == local
    assert [row.error for row in local.rows] == [None] * len(NAMES) + ["no such file or folder"]

    outcome = cli("survey", *NAMES[:2], "--json", "--scheduler", cluster.address)
    assert (outcome.status, json.loads(outcome.out)["captures"]) == (0, local.to_dict()["captures"][:2])


def test_a_cluster_without_workers_and_then_without_a_scheduler(cluster, capture_folder):
    folder = capture_folder("mixed-types")
    assert survey(folder, scheduler=cluster.address, wait_s=1).rows[0].error == "the cluster had no worker for 1 s"

    def tasks():
        return cluster.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))

    until(lambda: not tasks())
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(survey, folder, scheduler=cluster.address, wait_s=30)
        until(tasks)
        cluster.client.close()
        cluster.processes["scheduler"].kill()
        assert "connection to the scheduler was lost" in running.result(60).rows[0].error


def test_nobody_listens():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        command = [sys.executable, "-m", "moetrace", "survey", "a", "--scheduler", address, "--wait", "1"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    assert f"{address}: no Dask scheduler answers there" in done.stderr


@pytest.mark.parametrize("address", ["", "127.0.0.1", "tcp://127.0.0.1:x", "bad://127.0.0.1:1"])
def test_a_malformed_address(cli, address):
    outcome = cli("survey", "a", "--scheduler", address)
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert "is not a scheduler's address" in outcome.err


def test_without_dask(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    outcome = cli("survey", "a", "--scheduler", "unused")
    assert (outcome.status, outcome.err) == (2, "moetrace: --scheduler needs Dask: install moetrace[dask]\n")
