"""Runs the recorded command, alone or under a profiler, and passes signals on to it."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from moetrace.recording.echo import Echo

STDOUT, STDERR = "stdout.log", "stderr.log"

# The shell leaves its pid and becomes the command, whose output so bypasses the profiler and its progress text.
_SHIM = 'echo $$ >"$1"; exec >>"$2" 2>>"$3"; shift 3; exec "$@"'
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Outcome:
    started: bool
    exit_status: int
    profiler_output: str


class Launcher:
    """The command runs in a session of its own, so it gets each Ctrl-C once: llama-server dies at once on a second."""

    def __init__(self, folder: Path, each_second: Callable[[], None]) -> None:
        self.interrupted = False
        self._each_second = each_second
        self._folder = folder
        self._pending: list[int] = []

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Inside, signals go to the command if it runs; they never cut the recording short."""
        caught = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
        wanted = [number for number in caught if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN]
        previous = {number: signal.signal(number, lambda got, _: self._pending.append(got)) for number in wanted}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def run(self, profiler: Sequence[str], command: Sequence[str], environment: Mapping[str, str]) -> Outcome:
        logs = (self._folder / STDOUT, self._folder / STDERR)
        echoes = (Echo(logs[0], sys.stdout), Echo(logs[1], sys.stderr))
        with TemporaryDirectory(prefix="moetrace-") as scratch, Path(scratch, "profiler").open("w+b") as output:
            pid_file = Path(scratch, "pid")
            shim = ["/bin/sh", "-c", _SHIM, "sh", *map(str, (pid_file, *logs))]
            process = subprocess.Popen(
                [*profiler, *shim, *command], env=environment, stdout=output, stderr=output, start_new_session=True
            )
            second = int(time.monotonic())
            while process.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
                self._pass_signals_on(pid_file if profiler else None, process.pid)
                if second != (second := int(time.monotonic())):
                    self._each_second()
                for echo in echoes:
                    echo.catch_up()
            echoes[1].end_line()
            output.seek(0)
            status = process.returncode if process.returncode >= 0 else 128 - process.returncode
            return Outcome(pid_file.exists(), status, output.read().decode(errors="replace"))

    def _pass_signals_on(self, pid_file: Path | None, started_pid: int) -> None:
        """As a terminal would, to the command's whole group. The profiler is spared: it has a report to write."""
        while self._pending and (pid := _pid_in(pid_file) if pid_file else started_pid):
            self.interrupted = True
            number = self._pending.pop(0)
            with suppress(ProcessLookupError):
                group = os.getpgid(pid)
                os.kill(pid if pid_file and group == started_pid else -group, number)


def _pid_in(file: Path) -> int:
    """0 until the shell has written it."""
    return int(file.read_text().strip() or 0) if file.exists() else 0
