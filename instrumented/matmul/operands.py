"""A matmul's arrays on the GPU, checked so that no kernel can leave them."""

from dataclasses import dataclass

import numpy as np

from moetrace.instrumented import gpu
from moetrace.instrumented.gpu import DeviceArray
from moetrace.instrumented.matmul.checks import check_weights
from moetrace.instrumented.matmul.random_blocks import fill_with_blocks
from moetrace.instrumented.matmul.scales import check_weight_range
from moetrace.rules import ggml_types
from moetrace.rules.cuda.node import Node
from moetrace.rules.errors import MoetraceError

_VECTOR_BYTES = 16


@dataclass(frozen=True, kw_only=True, eq=False)
class ExpertWeights:
    """`n_experts` matrices of `rows` x `k`. `data` is their bytes as in a GGUF file; a NumPy array is uploaded.

    Their range is checked here, once. A buffer that is filled later should start as zeros.
    """

    type: str
    n_experts: int
    rows: int
    k: int
    data: DeviceArray

    def __post_init__(self) -> None:
        check_weights(self.type, self.n_experts, self.rows, self.k)
        if isinstance(self.data, np.ndarray):
            _check_bytes(self)
            object.__setattr__(self, "data", gpu.cupy().asarray(np.ascontiguousarray(self.data).view(np.uint8)))
        _check_layout("the weights' data", self.data, _VECTOR_BYTES)
        _check_bytes(self)
        check_weight_range(self.type, self.data)

    @property
    def expert_bytes(self) -> int:
        return ggml_types.TYPES[self.type].matrix_bytes(self.rows, self.k)

    @classmethod
    def random(cls, type: str, *, n_experts: int, rows: int, k: int, seed: int = 0) -> "ExpertWeights":
        """Valid blocks, with weights of mean 0 and variance near 1 / k."""
        check_weights(type, n_experts, rows, k)
        data = gpu.cupy().empty(n_experts * ggml_types.TYPES[type].matrix_bytes(rows, k), np.uint8)
        fill_with_blocks(data, type, k, seed)
        return cls(type=type, n_experts=n_experts, rows=rows, k=k, data=data)


def describe(
    weights: ExpertWeights, activations: DeviceArray, ids: DeviceArray, *, gate: ExpertWeights | None = None
) -> Node:
    """The node that these operands make."""
    _check_layout("activations", activations, _VECTOR_BYTES)
    _check_layout("ids", ids)
    if ids.dtype != np.int32 or ids.ndim != 2:
        raise MoetraceError(f"ids must be int32 [width, top_k], not {_form(ids)}")
    (width, top_k), k = ids.shape, weights.k
    if activations.dtype != np.float32 or activations.shape not in ((width, k), (width, 1, k), (width, top_k, k)):
        wanted = f"float32 [{width}, {k}] or [{width}, {top_k}, {k}]"
        raise MoetraceError(f"activations must be {wanted}, to go with the ids and weights, not {_form(activations)}")
    if gate is not None:
        _check_layout("the gate's data", gate.data)
        if _matrices(gate) != _matrices(weights):
            raise MoetraceError(f"gate and up must match, not {_matrices(gate)} and {_matrices(weights)}")
    _check_layout("the weights' data", weights.data)
    ne11 = activations.shape[1] if activations.ndim == 3 else 1
    return Node(weights.type, width, top_k, weights.n_experts, ne11, weights.rows, k, gate is not None)


def check_output(out: DeviceArray, node: Node, *inputs: DeviceArray) -> None:
    _check_layout("out", out)
    if out.dtype != np.float32 or out.shape != (node.width, node.top_k, node.rows):
        raise MoetraceError(f"out must be float32 [{node.width}, {node.top_k}, {node.rows}], not {_form(out)}")
    if any(-out.nbytes < out.data.ptr - array.data.ptr < array.nbytes for array in inputs):
        raise MoetraceError("out must not share memory with an input")


def _check_layout(name: str, array: DeviceArray, alignment: int = 1) -> None:
    cp = gpu.cupy()
    if not isinstance(array, cp.ndarray):
        raise MoetraceError(f"{name} must be a CuPy array, not {type(array).__name__}")
    if not array.flags.c_contiguous or array.data.ptr % alignment:
        raise MoetraceError(f"{name} must be contiguous and start on a {_VECTOR_BYTES}-byte boundary; pass a copy")
    if array.size and array.data.device_id != cp.cuda.runtime.getDevice():
        raise MoetraceError(f"{name} must be on the current GPU, not on GPU {array.data.device_id}")


def _check_bytes(weights: ExpertWeights) -> None:
    if weights.data.nbytes != (size := weights.n_experts * weights.expert_bytes):
        raise MoetraceError(f"{_matrices(weights)} takes {size} bytes, and the data has {weights.data.nbytes}")


def _matrices(weights: ExpertWeights) -> str:
    return f"{weights.type} [{weights.n_experts}, {weights.rows}, {weights.k}]"


def _form(array: DeviceArray) -> str:
    return f"{array.dtype} {list(array.shape)}"
