"""Launches and copies on CuPy's current stream, with nothing allocated, so that they can be captured."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from moetrace.instrumented import gpu
from moetrace.instrumented.contract import WARP

_ANY_DIRECTION = 4  # cudaMemcpyDefault


class Kernels:
    """The kernels of one file. A Python int is passed as a C `int`."""

    def __init__(self, file: Path, *names: str) -> None:
        self.sources = {name: gpu.KernelSource(file, f"moetrace_{name}") for name in names}

    def load(self) -> "LoadedKernels":
        return _loaded(self, gpu.current_gpu().index)


class LoadedKernels:
    def __init__(self, kernels: dict[str, Any]) -> None:
        self._kernels = kernels

    def launch(self, name: str, grid: tuple[int, ...], threads: int, *arguments: object) -> None:
        typed = tuple([np.int32(argument) if isinstance(argument, int) else argument for argument in arguments])
        self._kernels[name](grid, (blocks_for(threads, WARP) * WARP,), typed)


@cache
def _loaded(kernels: Kernels, _device_index: int) -> LoadedKernels:
    return LoadedKernels({name: gpu.load_kernel(source) for name, source in kernels.sources.items()})


def blocks_for(count: int, threads: int) -> int:
    return -(-count // threads)


def copy_async(target: int, source: int, size: int) -> None:
    """Between addresses on the host or the GPU."""
    cuda = gpu.cupy().cuda
    cuda.runtime.memcpyAsync(target, source, size, _ANY_DIRECTION, cuda.get_current_stream().ptr)
