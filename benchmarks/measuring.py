"""Times whole processes, in turn, so that a busy machine slows each of them alike."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

MOETRACE = (sys.executable, "-m", "moetrace")


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mb: float


def run_once(command: Sequence[object]) -> Cost:
    started = time.perf_counter()
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return Cost(time.perf_counter() - started, usage.ru_maxrss / 1000)


def medians(commands: Mapping[str, Sequence[object]], repeats: int) -> dict[str, Cost]:
    """The median time and the highest memory of each command, after one run that warms the caches."""
    rounds = [{name: run_once(command) for name, command in commands.items()} for _ in range(repeats + 1)][1:]
    return {
        name: Cost(
            statistics.median(costs[name].seconds for costs in rounds), max(costs[name].peak_mb for costs in rounds)
        )
        for name in commands
    }


def print_row(case: str, ours: Cost, peer_name: str, peer: Cost) -> None:
    ratio = ours.seconds / peer.seconds
    cells = (
        case,
        f"{ours.seconds:.2f} s",
        f"{ours.peak_mb:,.0f} MB",
        f"{peer_name}: {peer.seconds:.2f} s",
        f"{ratio:.2f}x",
    )
    print("|", " | ".join(cells), "|", flush=True)
