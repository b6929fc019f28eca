"""The device-driven path. The host only launches kernels, so a whole step can be captured in a CUDA graph."""

from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np
import numpy.typing as npt

from moetrace.instrumented import gpu
from moetrace.instrumented.cache.store import CachedBank
from moetrace.instrumented.contract import CACHE_STATE_BYTES, CACHE_TOTAL_NAMES, CACHE_TOTALS, CHUNK, MAX_EXPERTS
from moetrace.instrumented.gpu import DeviceArray
from moetrace.instrumented.launching import Kernels
from moetrace.instrumented.layers.experts import Fetched
from moetrace.rules.expert_cache import CacheSwitches

CACHE_KERNELS = Kernels(
    Path(__file__).with_name("cache.cu"), "cache_plan", "cache_predict", "cache_upload", "cache_prefetch"
)

# Blocks per bank, and threads. The prefetch keeps to a few multiprocessors, since it runs beside the matmuls.
UPLOAD_LAUNCH = (44, 256)
PREFETCH_LAUNCH = (4, 512)


class GroupedPath:
    def __init__(self, layers: Sequence[tuple[CachedBank, ...]], switches: CacheSwitches) -> None:
        cp = gpu.cupy()
        self._slots = [tuple(bank.slots for bank in banks) for banks in layers]
        self._policy = (min(switches.half_life, 2**30), switches.frequency)
        self._states = cp.zeros((len(layers), CACHE_STATE_BYTES), np.uint8)
        self._totals = cp.zeros((len(layers), CACHE_TOTALS), np.int64)
        self._tables = [cp.asarray(_bank_table(banks)) for banks in layers]
        self._slot_ids = cp.zeros(MAX_EXPERTS, np.int32)
        self._kernels = CACHE_KERNELS.load()

    def empty(self) -> None:
        self._states.data.memset_async(0, self._states.nbytes, gpu.cupy().cuda.get_current_stream())

    def totals(self) -> dict[str, npt.NDArray[np.int64]]:
        """Since the start, by layer."""
        return dict(zip(CACHE_TOTAL_NAMES, self._totals.get().T, strict=True))

    def plan(self, layer: int, ids: DeviceArray, *, predicted: bool = False) -> Fetched:
        """The routes must fit the slots. The result is valid after `upload`."""
        state, banks, n_slots = self._states[layer], self._slots[layer], self._slots[layer][0].n_experts
        slot_ids = self._slot_ids[: ids.size].reshape(ids.shape)
        arguments = (state, self._totals[layer], ids, slot_ids, ids.size, n_slots, *self._policy, predicted)
        self._kernels.launch("cache_plan", (1,), max(ids.size, n_slots), *arguments)
        return Fetched(banks, slot_ids)

    def upload(self, layer: int, staging: DeviceArray | None = None) -> None:
        """`staging` holds what `prefetch` fetched for this layer."""
        self._copy("cache_upload", UPLOAD_LAUNCH, layer, np.uint64(0) if staging is None else staging)

    def predict(self, layer: int, ids: DeviceArray) -> None:
        self._kernels.launch("cache_predict", (1,), ids.size, self._states[layer], self._totals[layer], ids, ids.size)

    def prefetch(self, layer: int, staging: DeviceArray) -> None:
        self._copy("cache_prefetch", PREFETCH_LAUNCH, layer, staging)

    def _copy(self, kernel: str, launch: tuple[int, int], layer: int, staging: object) -> None:
        blocks, threads = launch
        grid = (blocks, len(self._slots[layer]))
        self._kernels.launch(kernel, grid, threads, self._states[layer], self._tables[layer], staging)


def _bank_table(banks: tuple[CachedBank, ...]) -> npt.NDArray[np.int64]:
    """One `Bank` of cache.cu per row."""
    words = [bank.slots.expert_bytes // CHUNK for bank in banks]
    rows = zip(banks, words, accumulate(words, initial=0), strict=False)
    return np.array(
        [(bank.host.ctypes.data, bank.slots.data.data.ptr, size, offset, sum(words)) for bank, size, offset in rows],
        np.int64,
    )
