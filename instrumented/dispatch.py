"""`mul_mat_id`: an expert matmul on the path that the fork's rules choose, with telemetry."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import cache, lru_cache
from itertools import count

import numpy as np

from moetrace.instrumented import gpu
from moetrace.instrumented.gpu import DeviceArray
from moetrace.instrumented.matmul import ExpertWeights, Matmul, Options, Plan, check_host_ids, describe, plan_matmul
from moetrace.instrumented.sites import Site
from moetrace.instrumented.telemetry import NO_RANGE, Telemetry, nvtx_range
from moetrace.rules.cuda.node import Setup
from moetrace.rules.environment import affects_dispatch, read_switches
from moetrace.rules.errors import MoetraceError

__all__ = ["Dispatcher", "mul_mat_id"]

_MATMULS_KEPT = 128  # each holds its scratch memory


class Dispatcher:
    """What one run shares: the current GPU, the switches, the telemetry, and the numbering of steps and executions.

    `environment` defaults to the process's, as it was at first use. `telemetry` is True, False, a `Telemetry`,
    or None to follow DFLASH_MMID_TELEMETRY.
    """

    def __init__(
        self, *, environment: Mapping[str, str] | None = None, telemetry: Telemetry | bool | None = None
    ) -> None:
        self.environment = dict(_process_environment() if environment is None else environment)
        self.gpu = gpu.current_gpu()
        self.setup = Setup(self.gpu.device, read_switches(self.environment))
        wanted = self.setup.switches.telemetry if telemetry is None else telemetry
        self.telemetry = wanted if isinstance(wanted, Telemetry) else Telemetry() if wanted else None
        self.step = -1
        self._execution_ids = count()
        self._plan = lru_cache(maxsize=_MATMULS_KEPT)(lambda node, options: plan_matmul(node, self.setup, options))
        self._matmul = lru_cache(maxsize=_MATMULS_KEPT)(lambda plan, _stream: Matmul(plan))
        if self.telemetry:
            self.telemetry.announce(self.gpu, self.environment)

    def matmul(self, plan: Plan) -> Matmul:
        """Nodes of one plan share scratch memory, which is safe on one stream only."""
        return self._matmul(plan, gpu.cupy().cuda.get_current_stream().ptr)

    def execution(self, site: Site) -> AbstractContextManager[None]:
        """Reports one execution; launch its kernels inside."""
        return self.telemetry.execution(site, next(self._execution_ids), self.step) if self.telemetry else NO_RANGE


def mul_mat_id(
    weights: ExpertWeights,
    activations: DeviceArray,
    ids: DeviceArray,
    *,
    gate: ExpertWeights | None = None,
    out: DeviceArray | None = None,
    options: Options | None = None,
    name: str = "out",
    layer: int = 0,
    check_ids: bool = True,
    dispatcher: Dispatcher | None = None,
) -> DeviceArray:
    """out[token, slot] = weights[ids[token, slot]] @ activations[token, slot], on CuPy's current stream.

    `activations` is float32 [width, k], or [width, top_k, k] for an input per slot; `ids` is int32 [width, top_k].
    NumPy arrays are uploaded. The result is float32 [width, top_k, rows]; with `gate`, it is multiplied by
    silu(gate @ x) in the same kernel. Checking ids that are on the GPU waits for the result; unchecked, a pair with
    an id out of range leaves its row unwritten.
    """
    cp = gpu.cupy()
    if not name.isprintable():
        raise MoetraceError(f"a node's name must be one line of printable text, not {name!r}")
    if isinstance(ids, np.ndarray):
        check_host_ids(ids, weights.n_experts)
        ids, check_ids = cp.asarray(ids, dtype=np.int32, order="C"), False
    if isinstance(activations, np.ndarray):
        activations = cp.asarray(activations, order="C")
    dispatcher = dispatcher or _default_dispatcher(gpu.current_gpu().index)
    node = describe(weights, activations, ids, gate=gate)
    plan = dispatcher._plan(node, options or Options())
    matmul = dispatcher.matmul(plan)
    if out is None:
        out = cp.empty((node.width, node.top_k, weights.rows), np.float32)
    dispatcher.step += 1
    with (
        nvtx_range(dispatcher.telemetry, "step", step=dispatcher.step, mode="eager"),
        dispatcher.execution(Site(name, layer, plan)),
    ):
        matmul.launch(weights, activations, ids, out, gate=gate)
    if check_ids:
        matmul.check_ids()
    return out


@cache
def _process_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if affects_dispatch(name)}


@cache
def _default_dispatcher(_device_index: int) -> Dispatcher:
    return Dispatcher()
