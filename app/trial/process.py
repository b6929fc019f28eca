"""Starts one run at a time, and sees to it that nothing of it outlives the run."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from moetrace.recording.launch import STDERR, STDOUT

POLL_SECONDS = 0.02
_GRACE_SECONDS = 15  # to free a large model
_SET_PARENT_DEATH_SIGNAL = 1


class Supervisor:
    """A signal only counts here, and the run is ended from the loop that waits for it. A second one ends it at once."""

    def __init__(self) -> None:
        self.signals = 0

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        def count(*_: object) -> None:
            self.signals += 1

        caught = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
        wanted = [number for number in caught if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN]
        previous = {number: signal.signal(number, count) for number in wanted}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    @contextmanager
    def started(
        self, command: Sequence[str], environment: Mapping[str, str], folder: Path
    ) -> Iterator["subprocess.Popen[bytes]"]:
        """In a session of its own, whose whole process group is ended on leaving."""
        with (folder / STDOUT).open("ab") as out, (folder / STDERR).open("ab") as err:
            process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
                preexec_fn=_dying_with_parent(),
            )
        try:
            yield process
        finally:
            self._end(process)

    def _end(self, process: "subprocess.Popen[bytes]") -> None:
        deadline = time.monotonic() + _GRACE_SECONDS
        _signal_group(process, signal.SIGTERM)
        while process.poll() is None and self.signals < 2 and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        _signal_group(process, signal.SIGKILL)
        process.wait()


def _signal_group(process: "subprocess.Popen[bytes]", number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS denies a signal to a group of zombies
        os.killpg(process.pid, number)


def _dying_with_parent() -> Callable[[], object] | None:
    """For the one signal that cannot be caught: a server would otherwise keep its VRAM for good."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
