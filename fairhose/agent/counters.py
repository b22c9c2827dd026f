"""The marker's counters of one direction, in memory that the kernel shares with the agent.

Walking a hash map costs a cache miss for each pair. So that map only names each pair's slot in an
array, which the agent reads without a system call.
"""

import numpy as np
from numpy.typing import NDArray

from fairhose.bpf.library import Map
from fairhose.errors import UnavailableError
from fairhose.fabric.keys import find
from fairhose.proto.agent import Ids


class CounterTable:
    def __init__(self, entries: Map, counts: NDArray[np.int64]) -> None:
        """Each of the `entries` has a `slot`, which is its row of `counts`."""
        self._entries, self._counts = entries, counts
        self.ids, found = entries.items()  # ascending
        self._slots = found["slot"].astype(np.intp)

    def read(self) -> NDArray[np.int64]:
        """A row for each of `ids`."""
        return self._counts.take(self._slots, axis=0)

    def add(self, ids: Ids) -> None:
        """Starts these pairs from zero. They must ascend."""
        if not len(ids):
            return
        self.remove(ids)
        free = np.ones(len(self._counts), bool)
        free[self._slots] = False
        slots = np.flatnonzero(free)[: len(ids)]
        if len(slots) < len(ids):
            raise UnavailableError(f"a host can count at most {len(free):,} pairs")
        self._counts[slots] = 0
        entries = np.zeros(len(ids), self._entries.value)
        entries["slot"] = slots
        self._entries.update(ids, entries)
        at = self.ids.searchsorted(ids)
        self.ids, self._slots = np.insert(self.ids, at, ids), np.insert(self._slots, at, slots)

    def remove(self, ids: Ids) -> None:
        row, found = find(self.ids, ids)
        if found.any():
            self._entries.delete(ids[found])
            self.ids, self._slots = (np.delete(c, row[found]) for c in (self.ids, self._slots))
