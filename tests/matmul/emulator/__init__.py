"""Runs the kernels' own source on the CPU, so that their index arithmetic is tested where there is no GPU."""

import ctypes
import mmap
import platform
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from moetrace.instrumented import contract
from moetrace.instrumented.matmul.checks import checked
from moetrace.instrumented.matmul.launches import TensorMap, structures
from moetrace.instrumented.matmul.layout import bundle_strides, most_drift

HERE = Path(__file__).parent
_FLAGS = [
    "-std=c++20",
    "-O1",
    "-w",
    "-Wno-psabi",
    "-shared",
    "-fPIC",
    "-fno-gnu-unique",
    "-fno-strict-aliasing",
    "-U_FORTIFY_SOURCE",
]
_FLAGS += ["-mf16c"] * (platform.machine() == "x86_64")


def emulate(node, schedule, operands):
    """The output, and whether a bad id was flagged."""
    arrays = {name: _guarded(np.zeros(size, np.uint8)) for name, size in (schedule.scratch | {"bad_id": 4}).items()}
    if "claims" in arrays:
        arrays["claims"][:] = 1  # an earlier launch leaves its counts
    arrays |= {name: _guarded(array) for name, array in vars(operands).items() if array is not None}
    arrays["out"] = _guarded(np.full((node.width, node.top_k, node.rows), np.nan, np.float32))
    problem, tiles = structures(checked(node), {name: array.ctypes.data for name, array in arrays.items()})
    if box := schedule.box:
        row_bytes = checked(node).row_bytes
        drift = (most_drift(row_bytes), *bundle_strides(row_bytes))
        matrix = (node.n_experts * node.rows, row_bytes, box.line_bytes, box.rows, box.swizzled, *drift)
        problem.weights_map, problem.gate_map = (
            TensorMap.from_buffer((ctypes.c_uint64 * 16)(at or 0, *matrix)) for at in (problem.weights, problem.gate)
        )
    for launch in schedule.launches:
        arguments, shared = launch.arguments(problem, tiles), _guarded(np.zeros(launch.shared_bytes, np.uint8))
        _library(launch.source).launch(
            (ctypes.c_uint * 6)(*launch.grid, *launch.block),
            (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments)),
            ctypes.c_void_p(shared.ctypes.data),
            launch.shared_bytes,
        )
    return arrays["out"], bool(arrays["bad_id"].any())


def _guarded(array):
    """A copy that ends within 16 bytes of a page that faults."""
    size = -(-array.nbytes // 16) * 16
    end = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + end), mmap.PAGESIZE, 0) == 0
    copy = memory[end - size :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@cache
def _library(source):
    macros = [
        f"-D{name}={value}" for name, value in (*contract.MACROS, *source.defines, ("KERNEL_FILE", f'"{source.file}"'))
    ]
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernel.so")
        subprocess.run(["g++", *_FLAGS, *macros, f"-I{HERE}", HERE / "main.cpp", "-o", library], check=True)
        return ctypes.CDLL(str(library))
