"""`moetrace record --out DIR -- COMMAND...`"""

import argparse
import os
import shlex
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from moetrace.rules.errors import MoetraceError
from moetrace.safe_text import printable

# The fork renamed its variables, and each build reads one spelling only.
TELEMETRY_ON = {"DFLASH_MMID_TELEMETRY": "1", "LUCE_MMID_TELEMETRY": "1", "GGML_CUDA_MOE_MM_DEBUG": "1"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --out DIR [options] -- COMMAND..."
    parser.epilog = "Ctrl-C goes to the command, and the recording is kept. The exit status is the command's."
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new or empty folder")
    profiler = parser.add_mutually_exclusive_group()
    profiler.add_argument("--nsys", type=Path, metavar="PATH", help="the nsys program, if it is not found")
    profiler.add_argument("--log-only", action="store_true", help="record no trace")
    parser.add_argument(
        "--keep-report", action="store_true", help="also keep the .nsys-rep, which holds your whole environment"
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="the program and its arguments")


def run(args: argparse.Namespace) -> int:
    from moetrace.parsers.nsys.program import find_nsys
    from moetrace.recording.folder import RecordingFolder
    from moetrace.recording.launch import Launcher
    from moetrace.recording.profiler import export_trace, last_words, profile_command

    command = _checked_command(args.command)
    nsys = None if args.log_only else find_nsys(args.nsys)
    environment = {**os.environ, **TELEMETRY_ON}
    folder = RecordingFolder(args.out, command[0], environment)
    launcher = Launcher(folder.unfinished)
    if nsys is None and not args.log_only:
        _say("nsys was not found, so only the log is recorded; for GPU times install Nsight Systems or give --nsys")
    with launcher.catching_signals():
        outcome = launcher.run(profile_command(nsys, folder.unfinished) if nsys else [], command, environment)
        if nsys and not outcome.started:
            _say(f"nsys did not start the command, so only the log is recorded: {last_words(outcome.profiler_output)}")
            outcome = launcher.run([], command, environment)
        elif nsys:
            _say("exporting the trace")
            if note := export_trace(nsys, folder.unfinished, outcome.profiler_output, keep_report=args.keep_report):
                _say(note)
        files = folder.finish(exit_status=outcome.exit_status, interrupted=launcher.interrupted)
    if outcome.exit_status and not launcher.interrupted:
        _say(f"the command ended with status {outcome.exit_status}")
    _say(f"recorded {', '.join(files)}. Next: moetrace explain {shlex.quote(str(args.out))}")
    return outcome.exit_status


def _checked_command(words: list[str]) -> list[str]:
    command = words[1:] if words[:1] == ["--"] else words
    if not command:
        raise MoetraceError("nothing to record: give the command after --")
    if shutil.which(command[0]) is None:
        hint = "; set variables before `moetrace record`, not after --" if "=" in command[0] else ""
        raise MoetraceError(f"{command[0]}: no such program, or it may not be run{hint}")
    return command


def _say(message: str) -> None:
    with suppress(OSError):  # the terminal may be gone
        print(f"moetrace: {printable(message)}", file=sys.stderr)
