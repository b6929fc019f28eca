"""The probe's part in a recording: what the command needs to load it, and what becomes of its files."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from moetrace.instrumented.probe import LOG_VARIABLE, ROUTING_VARIABLE, ProbeUnavailable, compiled_probe
from moetrace.recording.preloading import preloading_obstacle, with_preloaded
from moetrace.recording.routing import RAW_ROUTING, convert_routing

PROBE_LOG = "probe.log"

_OBSTACLE = re.compile(rb"event=obstacle .*reason=(\w+)")
_HEAD_BYTES = 4 << 20
_UNKNOWN_GGML = "the probe stepped aside, because this program's ggml {}; the rest is recorded as usual"
_OBSTACLES = {
    b"layout": _UNKNOWN_GGML.format("lays its tensors out in a way that the probe does not know"),
    b"functions": _UNKNOWN_GGML.format("lacks functions that the probe needs"),
    b"routing": "the routing is not recorded: the probe reads it on the CPU, CUDA, ROCm, MUSA and Vulkan only",
}
_SILENT = (
    "the probe saw no model run; the rest is recorded as usual. If one did run, the program is linked statically "
    "(build it with -DBUILD_SHARED_LIBS=ON) or runs in a container"
)


def probed(command: list[str], environment: Mapping[str, str], folder: Path, *, routing: bool) -> dict[str, str]:
    """The environment that loads the probe. Raises `ProbeUnavailable` if that could harm the run."""
    library = compiled_probe()
    if obstacle := preloading_obstacle(library, command, environment):
        raise ProbeUnavailable(obstacle)
    files = {LOG_VARIABLE: folder / PROBE_LOG} | ({ROUTING_VARIABLE: folder / RAW_ROUTING} if routing else {})
    for file in files.values():
        file.touch()
    return with_preloaded(environment, library) | {name: str(file) for name, file in files.items()}


def collect(folder: Path, *, disk_full: bool) -> Iterator[str]:
    """After the run. Yields what the user should know, and leaves no empty file."""
    log, raw = folder / PROBE_LOG, folder / RAW_ROUTING
    with log.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    obstacles = [_OBSTACLES[reason] for reason in dict.fromkeys(_OBSTACLE.findall(head)) if reason in _OBSTACLES]
    yield from obstacles
    if b"event=graph" not in head:
        log.unlink()
        raw.unlink(missing_ok=True)
        if not (obstacles or disk_full):
            yield _SILENT
    elif raw.exists() and (note := convert_routing(raw)) and not obstacles:
        yield note
