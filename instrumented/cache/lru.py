"""The legacy path's replacement policy."""

from collections import OrderedDict
from typing import Literal


class LruSlots:
    """Which expert is in which slot of one layer. An early miss may evict an expert that the same step needs later."""

    def __init__(self, n_slots: int) -> None:
        self._n_slots = n_slots
        self._slot_of: OrderedDict[int, int] = OrderedDict()  # least recently used first

    def acquire(self, expert: int) -> tuple[int, Literal["hit", "fill", "eviction"]]:
        if expert in self._slot_of:
            self._slot_of.move_to_end(expert)
            return self._slot_of[expert], "hit"
        if len(self._slot_of) < self._n_slots:
            return self._slot_of.setdefault(expert, len(self._slot_of)), "fill"
        _, slot = self._slot_of.popitem(last=False)
        return self._slot_of.setdefault(expert, slot), "eviction"
