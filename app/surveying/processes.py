"""Runs a survey's jobs in local processes."""

import os
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from tempfile import TemporaryDirectory

from moetrace.surveying.rows import Job, Row, explain_one, failed

_MOST_DEFAULT_PROCESSES = 8  # each may hold a gigabyte


def explained(work: Mapping[str, Job], processes: int | None) -> Generator[tuple[str, Row], None, None]:
    """As they finish. A job whose process died gets a second try, with the machine's memory to itself."""
    import loky

    lost = {}
    for name, row in _run(work, processes or min(loky.cpu_count(), _MOST_DEFAULT_PROCESSES)):
        if row is None:
            lost[name] = work[name]
        else:
            yield name, row
    for name, row in _run(lost, 1):
        yield name, row or failed("the process that read it died twice; it may need more memory")


def _run(work: Mapping[str, Job], processes: int) -> Iterator[tuple[str, Row | None]]:
    """Each process has a pool of its own, since a death fails all jobs of a pool."""
    import loky

    waiting = deque(work)
    threads = str(max(loky.cpu_count() // max(min(processes, len(work)), 1), 1))
    idle: list[loky.ProcessPoolExecutor] = []
    running: dict[Future[Row], tuple[str, loky.ProcessPoolExecutor]] = {}
    with TemporaryDirectory(prefix="moetrace-") as scratch:  # a killed process leaves its files behind
        env = {"POLARS_MAX_THREADS": os.environ.get("POLARS_MAX_THREADS", threads), "TMPDIR": scratch}
        try:
            while waiting or running:
                while waiting and len(running) < processes:
                    name, pool = waiting.popleft(), idle.pop() if idle else loky.ProcessPoolExecutor(1, env=env)
                    try:
                        running[pool.submit(explain_one, work[name])] = name, pool
                    except loky.BrokenProcessPool:
                        yield name, None
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    name, pool = running.pop(future)
                    if isinstance(future.exception(), loky.BrokenProcessPool):
                        yield name, None
                    else:
                        idle.append(pool)
                        yield name, future.result()
        finally:
            for pool in (*idle, *(pool for _, pool in running.values())):
                pool.shutdown(kill_workers=True)
