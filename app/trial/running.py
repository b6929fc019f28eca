"""Runs the arms in turns, so that a machine that warms up or gets busy favours none."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from moetrace.recording.folder import RecordingFolder
from moetrace.recording.logging_on import verbosity_variables
from moetrace.rules.errors import MoetraceError
from moetrace.trial.arms import PLAIN, Arm
from moetrace.trial.failures import Failure, failure_of
from moetrace.trial.folder import TrialFolder
from moetrace.trial.process import POLL_SECONDS, Supervisor
from moetrace.trial.programs import Program
from moetrace.trial.server import RefusedError, Server, Workload

_INTERRUPTED = Failure("was interrupted")
_DYING_SECONDS = 1.0  # between a server's last connection and its exit status


@dataclass
class Runner:
    program: Program
    workload: Workload
    timeout_s: float
    say: Callable[[str], None]
    supervisor: Supervisor = field(default_factory=Supervisor)

    def run_all(self, folder: TrialFolder, rounds: int) -> None:
        """Each round starts one arm later than the one before."""
        numbered = list(enumerate(folder.entries))
        turns = [
            (round_ + 1, *numbered[(round_ + place) % len(numbered)])
            for round_ in range(rounds)
            for place in range(len(numbered))
        ]
        start, done = time.monotonic(), 0
        while (turns := [turn for turn in turns if not turn[2].failure]) and not self.supervisor.signals:
            left = f", about {_minutes((time.monotonic() - start) / done * len(turns))} left" if done else ""
            round_, number, entry = turns.pop(0)
            done += 1
            self.say(f"run {done} of {done + len(turns)}{left}: {entry.arm.name}")
            name = f"{f'arm{number}' if number else PLAIN}-run{round_}"
            failure = self.run(entry.arm, folder.path / name)
            if failure is _INTERRUPTED:
                return
            if failure:
                entry.failure, entry.out_of_memory, entry.failed_run = *failure, name
                self.say(f"{entry.arm.name} {failure.text}")
            else:
                entry.runs.append(name)
            folder.save()
        folder.complete = not turns
        folder.save()

    def run(self, arm: Arm, path: Path) -> Failure | None:
        """Leaves a recording at `path`, however the run ends."""
        command, environment = arm.command(self.program), arm.environment(os.environ)
        environment |= verbosity_variables(command, environment)
        server = Server() if self.program.kind == "server" else None
        if server:
            command, environment = server.command(command), server.environment(environment)
        recording = RecordingFolder(path, command, environment)
        status, failure = self._watch(command, environment, recording.unfinished, server)
        recording.finish(exit_status=status if status >= 0 else 128 - status, interrupted=failure is _INTERRUPTED)
        if recording.cut:
            raise MoetraceError(f"{path}: the disk is full; `moetrace compare` on the trial's folder reports the rest")
        return failure

    def _watch(
        self, command: Sequence[str], environment: dict[str, str], logs: Path, server: Server | None
    ) -> tuple[int, Failure | None]:
        """Requests wait in a thread, and end with the server."""
        deadline = time.monotonic() + self.timeout_s
        failure = None
        with ThreadPoolExecutor(1) as pool, self.supervisor.started(command, environment, logs) as process:
            served = pool.submit(server.serve, self.workload, lambda: process.returncode is None) if server else None
            while process.poll() is None and not failure:
                if self.supervisor.signals:
                    failure = _INTERRUPTED
                elif time.monotonic() > deadline:
                    failure = Failure(f"did not end within {self.timeout_s:g} s (--timeout)")
                elif served and served.done():
                    try:
                        served.result()
                        return 0, None
                    except RefusedError as refusal:
                        time.sleep(_DYING_SECONDS)
                        failure = Failure(f"failed: {refusal}") if process.poll() is None else None
                else:
                    time.sleep(POLL_SECONDS)
        if not failure and (process.returncode or server):
            failure = failure_of(process.returncode, logs)
        return process.returncode, failure


def _minutes(seconds: float) -> str:
    return f"{seconds / 60:.0f} min" if seconds > 90 else f"{seconds:.0f} s"
