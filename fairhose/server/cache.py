"""The topologies or routes that callers sent last, which they may name instead of sending."""

import threading
from collections import OrderedDict
from typing import Generic, TypeVar

from fairhose.fabric.topology import Routes, Topology
from fairhose.server.costs import array_bytes

T = TypeVar("T", Topology, Routes)


class ArrayCache(Generic[T]):
    """Forgets what has been unused for longest. Threads may share it."""

    def __init__(self, most_entries: int, most_bytes: int) -> None:
        self._most_entries, self._most_bytes = most_entries, most_bytes
        self._held: OrderedDict[str, T] = OrderedDict()
        self._lock = threading.Lock()

    def add(self, name: str, record: T) -> T:
        held = self._held
        with self._lock:
            held[name] = record
            held.move_to_end(name)
            while len(held) > self._most_entries or array_bytes(*held.values()) > self._most_bytes:
                held.popitem(last=False)
        return record

    def get(self, name: str) -> T | None:
        with self._lock:
            if name in self._held:
                self._held.move_to_end(name)
            return self._held.get(name)
