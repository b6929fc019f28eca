"""The fork's `[dflash-mmid]` lines with the fields they lack, as text or JSON Lines, and NVTX ranges to match."""

import json
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from typing import Any, TextIO

from moetrace.instrumented.gpu import Gpu
from moetrace.instrumented.sites import Fields, Site, execution_fields, graph_fields, range_fields
from moetrace.rules.cuda.graphs import Eligibility
from moetrace.rules.environment import affects_dispatch

__all__ = ["Telemetry"]

FORMAT_VERSION = 1
NVTX_DOMAIN = "moetrace"
NO_RANGE: AbstractContextManager[None] = nullcontext()
_TAG = "[dflash-mmid]"
_SITES_KEPT = 16384  # formatting a line takes several times longer than writing it


class Telemetry:
    """Writes events to `stream` (default: stderr), as `[dflash-mmid]` lines or as JSON Lines.

    Switched off, there is no such object, so nothing is formatted. Pass it to a `Dispatcher`, which calls the methods.
    """

    def __init__(self, stream: TextIO | None = None, *, json_lines: bool = False) -> None:
        self._stream = stream
        self._json_lines = json_lines
        self._device = 0
        self._domain = _nvtx_domain()
        self._graph_start = lru_cache(_SITES_KEPT)(self._format_graph)
        self._execution_starts = lru_cache(_SITES_KEPT)(self._format_execution)

    def announce(self, gpu: Gpu, environment: Mapping[str, str]) -> None:
        self._device = gpu.index
        if not self._json_lines:
            self._write(banner(gpu, environment))
            return
        device = {"device": gpu.index, "name": gpu.name, "cc": gpu.cc, "vram_mib": gpu.memory_bytes >> 20}
        self._write(_json("device", device))
        self._write(_json("settings", {"settings": _settings(environment)}))

    def graph_node(self, site: Site, eligibility: Eligibility, step: int, veto: str | None = None) -> None:
        """`veto` names a cause of ineligibility that the fork's fields cannot show."""
        end = f', "step": {step}}}' if self._json_lines else f" step={step}"
        self._write(self._graph_start(site, eligibility, veto) + end)

    def warm_up(self, state: str, step: int) -> None:
        """`state` is `complete` or `reset`."""
        if self._json_lines:
            self._write(_json("warmup", {"state": state, "step": step}))
        else:
            self._write(f"ggml_backend_cuda_graph_compute: CUDA graph warmup {state}")

    def execution(self, site: Site, execution_id: int, step: int) -> AbstractContextManager[None]:
        """Writes the lines of one execution, and returns the range to launch it in."""
        starts, description = self._execution_starts(site)
        end = f', "id": {execution_id}, "step": {step}}}' if self._json_lines else f" id={execution_id} step={step}"
        for start in starts:
            self._write(start + end)
        return self._range(f"node id={execution_id} {description}")

    def range(self, kind: str, **fields: object) -> AbstractContextManager[None]:
        return self._range(f"{kind} {_pairs(fields)}")

    def _range(self, message: str) -> AbstractContextManager[None]:
        return NO_RANGE if self._domain is None else _pushed(self._domain, message)

    def _format_graph(self, site: Site, eligibility: Eligibility, veto: str | None) -> str:
        return self._start("graph", graph_fields(site, self._device, eligibility, veto))

    def _format_execution(self, site: Site) -> tuple[list[str], str]:
        events = execution_fields(site, self._device)
        return [self._start(event, fields) for event, fields in events.items()], _pairs(range_fields(site))

    def _start(self, event: str, fields: Fields) -> str:
        """A line up to its running numbers."""
        return _json(event, fields).removesuffix("}") if self._json_lines else f"{_TAG} event={event} {_pairs(fields)}"

    def _write(self, line: str) -> None:
        stream = self._stream or sys.stderr
        stream.write(line + "\n")  # one write, so that another writer cannot split the line
        stream.flush()


def nvtx_range(telemetry: Telemetry | None, kind: str, **fields: object) -> AbstractContextManager[None]:
    return telemetry.range(kind, **fields) if telemetry else NO_RANGE


def banner(gpu: Gpu, environment: Mapping[str, str]) -> str:
    """ggml's lines on the device, then the variables that affect dispatch."""
    vram = f"VRAM: {gpu.memory_bytes >> 20} MiB"
    settings = (f"{name}={shlex.quote(' '.join(value.splitlines()))}" for name, value in _settings(environment).items())
    return (
        f"ggml_cuda_init: found 1 CUDA devices (Total {vram}):\n"
        f"  Device {gpu.index}: {gpu.name}, compute capability {gpu.cc // 100}.{gpu.cc % 100 // 10}, VMM: no, {vram}\n"
        + " ".join(("moetrace: settings", *settings))
    )


def _settings(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: environment[name] for name in sorted(environment) if affects_dispatch(name)}


def _json(event: str, fields: Fields) -> str:
    known = {key: value for key, value in fields.items() if value is not None}
    return json.dumps({"moetrace": FORMAT_VERSION, "event": event, **known})


def _pairs(fields: Fields) -> str:
    return " ".join([f"{key}={value}" for key, value in fields.items() if value is not None])


def _nvtx_domain() -> Any:
    try:
        import nvtx
    except ImportError:
        print("moetrace: the nvtx package is missing, so a trace will have no ranges", file=sys.stderr)
        return None
    return nvtx.get_domain(NVTX_DOMAIN)


@contextmanager
def _pushed(domain: Any, message: str) -> Iterator[None]:
    domain.push_range(domain.get_event_attributes(message))
    try:
        yield
    finally:
        domain.pop_range()
