"""Carries out a plan on the current GPU."""

import numpy as np

from moetrace.instrumented import gpu
from moetrace.instrumented.gpu import DeviceArray
from moetrace.instrumented.matmul import fallback
from moetrace.instrumented.matmul.checks import checked
from moetrace.instrumented.matmul.driver import Kernel, tensor_map
from moetrace.instrumented.matmul.launches import Schedule, structures
from moetrace.instrumented.matmul.operands import ExpertWeights, check_output, describe
from moetrace.instrumented.matmul.plan import Plan
from moetrace.instrumented.matmul.schedule import schedule_of
from moetrace.rules.errors import MoetraceError


class Matmul:
    """Compiles and allocates once, so that `launch` can be captured. Its scratch memory serves one stream."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._node = checked(plan.node)
        self._load(schedule_of(plan, gpu.current_gpu()))

    def _load(self, schedule: Schedule) -> None:
        synchronous = self.plan.path == "sync_fallback"
        overlap = bool(self.plan.options.overlap) and not synchronous
        self._kernels = [Kernel(launch, overlap=overlap) for launch in schedule.launches]
        self._main = None if synchronous else self._kernels[schedule.main]
        self._box = schedule.box
        sizes = schedule.scratch | {"bad_id": 4}
        self._scratch = {name: gpu.cupy().zeros(size, np.uint8) for name, size in sizes.items()}
        self._structures = structures(self._node, {name: array.data.ptr for name, array in self._scratch.items()})

    @property
    def resources(self) -> tuple[int, int, int] | None:
        """Threads, registers and shared bytes of a block of the kernel that multiplies; None where that is cuBLAS's."""
        main = self._main
        return None if main is None else (int(np.prod(main.launch.block)), main.registers, main.shared_bytes)

    def launch(
        self,
        weights: ExpertWeights,
        activations: DeviceArray,
        ids: DeviceArray,
        out: DeviceArray,
        *,
        gate: ExpertWeights | None = None,
    ) -> None:
        """On CuPy's current stream. Only sync_fallback waits."""
        node = describe(weights, activations, ids, gate=gate)
        if vars(node) != vars(self._node):
            raise MoetraceError(f"the plan is for {self.plan.node}, and the operands make {node}")
        gate_data = (gate or weights).data
        check_output(out, node, weights.data, gate_data, activations, ids)
        problem, tiles = self._structures
        problem.weights, problem.gate = weights.data.data.ptr, gate_data.data.ptr
        problem.x, problem.ids, problem.out = activations.data.ptr, ids.data.ptr, out.data.ptr
        if self._box:
            matrix = (self._node.n_experts * self._node.rows, self._node.row_bytes, self._box)
            problem.weights_map, problem.gate_map = (tensor_map(at, *matrix) for at in (problem.weights, problem.gate))
        if self.plan.path == "sync_fallback":
            fallback.run(self._node, self._kernels, problem, self._scratch, ids)
            return
        for kernel in self._kernels:
            kernel(kernel.launch.arguments(problem, tiles))

    def check_ids(self) -> None:
        """Waits, and raises if a launch since the last check met an id out of range. Its row is left unwritten."""
        flag = self._scratch["bad_id"]
        if flag.get().any():
            flag.fill(0)
            raise MoetraceError(f"an id names no expert; the experts are 0 to {self._node.n_experts - 1}")
