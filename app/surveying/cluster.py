"""Runs a survey's jobs on an existing Dask cluster, which runs a lost worker's jobs again by itself."""

import logging
import time
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

from moetrace.progress import report
from moetrace.rules.errors import MoetraceError
from moetrace.surveying.rows import Job, Row, explain_one, failed

_POLL_S = 0.2


def explained(work: Mapping[str, Job], scheduler: str, wait_s: float) -> Generator[tuple[str, Row], None, None]:
    """As they finish. If the cluster goes away, the jobs that are left fail and the others stand."""
    try:
        import distributed
    except ImportError as error:
        raise MoetraceError("--scheduler needs Dask: install moetrace[dask]") from error
    dask: Any = distributed  # its client is not annotated

    with _without_dask_log(), _connected(dask, scheduler, wait_s) as client:
        futures = client.map(explain_one, list(work.values()), pure=False)
        pending = dict(zip(futures, work, strict=True))
        workers_seen = time.monotonic()
        while pending and time.monotonic() - workers_seen <= wait_s:
            time.sleep(_POLL_S)  # Dask's own waiting would never end on a cluster without workers
            for future in [future for future in pending if future.status not in ("pending", "lost")]:
                yield pending.pop(future), _row(dask, future, wait_s)
            if _has_workers(client):
                workers_seen = time.monotonic()
            else:
                report("Waiting for the cluster's workers")
        for name in pending.values():
            yield name, failed(f"the cluster had no worker for {wait_s:g} s")


def _connected(dask: Any, scheduler: str, wait_s: float) -> Any:
    try:  # given no address, a client would start a cluster of its own
        dask.comm.get_address_host_port(scheduler if "://" in scheduler else f"tcp://{scheduler}")
    except (ValueError, NotImplementedError) as error:
        raise MoetraceError(f"{scheduler!r} is not a scheduler's address, such as tcp://HOST:8786") from error
    try:
        return dask.Client(scheduler, timeout=wait_s, set_as_default=False, name="moetrace")
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise MoetraceError(f"{scheduler}: no Dask scheduler answers there ({error})") from error


def _has_workers(client: Any) -> bool:
    with suppress(OSError, RuntimeError):
        return client.status == "running" and bool(client.nthreads())
    return False


def _row(dask: Any, future: Any, wait_s: float) -> Row:
    try:
        row: Row = future.result(wait_s)
    except dask.KilledWorker:
        return failed("every worker that read it died; it may need more memory")
    except CancelledError:
        return failed("the connection to the scheduler was lost, or the job was cancelled there")
    except Exception as error:  # the job itself raises nothing
        return failed(f"the cluster could not run it ({type(error).__name__}: {error})")
    return row


@contextmanager
def _without_dask_log() -> Iterator[None]:
    """Dask logs a traceback for each lost connection, which the rows already tell of."""
    logger = logging.getLogger("distributed")
    level = logger.level
    logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        logger.setLevel(level)
