"""The host-driven path: in each layer the host waits for the ids, looks them up and queues the copies."""

from collections.abc import Sequence

import numpy as np

from moetrace.instrumented import gpu
from moetrace.instrumented.cache.counters import LegacyCounts
from moetrace.instrumented.cache.lru import LruSlots
from moetrace.instrumented.cache.store import CachedBank
from moetrace.instrumented.gpu import DeviceArray
from moetrace.instrumented.layers.experts import Fetched


class LegacyPath:
    def __init__(self, layers: Sequence[tuple[CachedBank, ...]]) -> None:
        self._layers = layers
        self._n_slots = layers[0][0].slots.n_experts
        self.empty()

    def empty(self) -> None:
        self._lru = [LruSlots(self._n_slots) for _ in self._layers]

    def fetch(self, layer: int, ids: DeviceArray, counts: LegacyCounts, *, use_slots: bool) -> Fetched:
        """A step with more distinct experts than slots overflows: it is staged, and the slots stay as they are."""
        banks, routes = self._layers[layer], ids.get().ravel().tolist()
        distinct = list(dict.fromkeys(routes))
        overflows = len(distinct) > self._n_slots
        counts.ops += 1
        counts.overflow_ops += overflows
        counts.distinct += len(distinct)
        counts.most_distinct = max(counts.most_distinct, len(distinct))
        if overflows or not use_slots:
            counts.staged_ops += 1
            counts.uploads += len(distinct)
            for expert in distinct:
                for bank in banks:
                    bank.upload(expert, bank.staging, expert)
            return Fetched(tuple(bank.staging for bank in banks), ids)
        slot_of = {expert: self._acquire(layer, expert, counts) for expert in distinct}
        slot_ids = gpu.cupy().empty(ids.shape, np.int32)
        slot_ids.set(np.array([slot_of[expert] for expert in routes], np.int32).reshape(ids.shape))
        return Fetched(tuple(bank.slots for bank in banks), slot_ids)

    def _acquire(self, layer: int, expert: int, counts: LegacyCounts) -> int:
        slot, result = self._lru[layer].acquire(expert)
        if result == "hit":
            counts.hits += 1
            return slot
        counts.misses += 1
        counts.uploads += 1
        counts.evictions += result == "eviction"
        for bank in self._layers[layer]:
            bank.upload(expert, bank.slots, slot)
        return slot
