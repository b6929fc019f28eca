"""The fork's `[dflash-mmid]` lines with the fields they lack, as text or JSON Lines, and NVTX ranges to match."""

import json
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TextIO

from moetrace.instrumented.gpu import Gpu
from moetrace.instrumented.matmul import Plan
from moetrace.rules.environment import affects_dispatch
from moetrace.rules.graphs import Eligibility

__all__ = ["Telemetry"]

FORMAT_VERSION = 1
NVTX_DOMAIN = "moetrace"
NO_RANGE: AbstractContextManager[None] = nullcontext()


@dataclass(frozen=True)
class Site:
    """An expert matmul at its place in a model."""

    name: str
    layer: int
    plan: Plan


class Telemetry:
    """Writes events to `stream` (default: stderr), as `[dflash-mmid]` lines or as JSON Lines.

    Switched off, there is no such object, so nothing is formatted. Pass it to a `Dispatcher`, which calls the methods.
    """

    def __init__(self, stream: TextIO | None = None, *, json_lines: bool = False) -> None:
        self._stream = stream
        self._json_lines = json_lines
        self._device = 0
        self._domain = _nvtx_domain()

    def announce(self, gpu: Gpu, environment: Mapping[str, str]) -> None:
        self._device = gpu.index
        if not self._json_lines:
            self._write(banner(gpu, environment))
            return
        self._event("device", {"device": gpu.index, "name": gpu.name, "cc": gpu.cc, "vram_mib": gpu.memory_bytes >> 20})
        self._event("settings", {"settings": _settings(environment)})

    def graph_node(self, site: Site, eligibility: Eligibility, step: int, veto: str | None = None) -> None:
        """`veto` names a cause of ineligibility that the fork's fields cannot show."""
        node = site.plan.node
        fields = {
            "name": site.name,
            "type": node.type,
            "ne11": node.ne11,
            "width": node.width,
            "mmvq_max": eligibility.mmvq_max,
            "mmvq_ok": int(eligibility.mmvq_ok),
            "mmq_ok": int(bool(eligibility.mmq_ok)),
            "node_eligible": int(bool(eligibility.eligible)),
            **self._place(site),
            "forced": 1 if site.plan.forced else None,
            "failed": veto,
            "step": step,
        }
        self._event("graph", fields)

    def warm_up(self, state: str, step: int) -> None:
        """`state` is `complete` or `reset`."""
        if self._json_lines:
            self._event("warmup", {"state": state, "step": step})
        else:
            self._write(f"ggml_backend_cuda_graph_compute: CUDA graph warmup {state}")

    def execution(self, site: Site, execution_id: int, step: int) -> AbstractContextManager[None]:
        """Writes the lines of one execution, and returns the range to launch it in."""
        plan, node = site.plan, site.plan.node
        outcome = {
            "fused": int(node.fused),
            "forced": 1 if plan.forced else None,
            "failed": ",".join(plan.failed) or "none",
            "id": execution_id,
            "step": step,
        }
        place = self._place(site)
        # As in the fork, a fused MMVQ launch has no dispatch line. A fused float one, silent there, gets one here.
        if plan.path != "mmvq" or not node.fused:
            head = {"name": site.name, "type": node.type, "ne11": node.ne11, "width": node.width, "pairs": node.pairs}
            choice = {"n_experts": node.n_experts, "top_k": node.top_k, "mmvq_max": plan.mmvq_max, "path": plan.path}
            self._event("dispatch", {**head, **choice, **place, **outcome})
        if plan.path == "mmvq":
            head = {"type": node.type, "width": node.width, "pairs": node.pairs}
            choice = {"variant": plan.variant, "reason": plan.reason}
            self._event("mmvq", {**head, **choice, **place, "n_experts": node.n_experts, **outcome})
        return self.range(
            "node",
            id=execution_id,
            layer=site.layer,
            type=node.type,
            width=node.width,
            top_k=node.top_k,
            path=plan.path,
            variant=plan.variant,
            fused=int(node.fused),
            name=site.name,
        )

    def range(self, kind: str, **fields: object) -> AbstractContextManager[None]:
        return NO_RANGE if self._domain is None else _pushed(self._domain, f"{kind} {_pairs(fields)}")

    def _place(self, site: Site) -> dict[str, object]:
        return {"layer": site.layer, "device": self._device, "rows": site.plan.node.rows, "k": site.plan.node.k}

    def _event(self, event: str, fields: Mapping[str, object]) -> None:
        if self._json_lines:
            known = {key: value for key, value in fields.items() if value is not None}
            self._write(json.dumps({"moetrace": FORMAT_VERSION, "event": event, **known}))
        else:
            self._write(f"[dflash-mmid] event={event} {_pairs(fields)}")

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


def _pairs(fields: Mapping[str, object]) -> str:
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
