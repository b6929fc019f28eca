"""How fast this machine uploads to its GPU, from pageable and from pinned memory."""

import mmap
import time
from statistics import median
from typing import Any

import numpy as np

from moetrace.instrumented import gpu
from moetrace.instrumented.bench.timing import WARM_UPS
from moetrace.instrumented.launching import copy_async
from moetrace.rules.errors import MoetraceError

FORMAT_VERSION = 1
COPY_BYTES = 128 << 20  # about one expert tensor
_COPIES = 4  # from different places, so that the CPU's caches cannot hold them


def measure_link(repeats: int) -> dict[str, Any]:
    """The pageable memory is a shared mapping, which has small pages as a mapped model file does."""
    cuda, size = gpu.cupy().cuda, _COPIES * COPY_BYTES
    try:
        target = cuda.Memory(COPY_BYTES)
        sources = {"pageable": mmap.mmap(-1, size), "pinned": cuda.PinnedMemoryPointer(cuda.PinnedMemory(size), 0)}
    except (OSError, RuntimeError) as error:
        needs = f"{COPY_BYTES >> 20} MiB on the GPU and {size >> 20} MiB each of pageable and pinned memory"
        raise MoetraceError(f"--link needs {needs} ({error})") from error
    arrays = {kind: np.frombuffer(memory, np.uint8, size) for kind, memory in sources.items()}
    rates: dict[str, list[int]] = {kind: [] for kind in arrays}
    for array in arrays.values():
        array.fill(1)
    for _ in range(WARM_UPS + repeats):
        for kind, array in arrays.items():
            start = time.perf_counter()
            for offset in range(0, size, COPY_BYTES):
                copy_async(target.ptr, array.ctypes.data + offset, COPY_BYTES)
            cuda.get_current_stream().synchronize()
            rates[kind].append(round(size / (time.perf_counter() - start)))
    samples = {kind: own[WARM_UPS:] for kind, own in rates.items()}
    return {
        "moetrace_link": FORMAT_VERSION,
        "device": gpu.current_gpu().name,
        "bytes": COPY_BYTES,
        **{f"{kind}_bytes_s": float(median(own)) for kind, own in samples.items()},
        "samples_bytes_s": samples,
    }
