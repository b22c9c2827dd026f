"""A queue in which calls wait for their turn and for memory."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import grpc

from fairhose.server.calls import CallError, check_active


@dataclass(frozen=True, eq=False)
class _Entry:
    request_bytes: int  # held from arrival
    work_bytes: int  # held while it runs


class CallQueue:
    """Calls start in order of arrival. Running or waiting, they stay within `memory_bytes`."""

    def __init__(self, name: str, at_once: int, most_waiting: int, memory_bytes: int = 0) -> None:
        self.name, self.memory_bytes = name, memory_bytes
        self._at_once, self._most_waiting = at_once, most_waiting
        self._running: list[_Entry] = []
        self._waiting: list[_Entry] = []
        self._changed = threading.Condition()

    @contextmanager
    def turn(
        self, context: grpc.ServicerContext, request_bytes: int = 0, work_bytes: int = 0
    ) -> Iterator[None]:
        """Waits as long as the call lasts. Refuses it at once if there is no room to wait."""
        entry = _Entry(request_bytes, work_bytes)
        with self._changed:
            self._check_room(entry)
            self._waiting.append(entry)
            try:
                if not self._may_start(entry):
                    context.add_callback(self._wake)
                    self._changed.wait_for(
                        lambda: self._may_start(entry) or not context.is_active()
                    )
                check_active(context)
                self._running.append(entry)
            finally:
                self._waiting.remove(entry)
                self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._running.remove(entry)
                self._changed.notify_all()

    def _check_room(self, entry: _Entry) -> None:
        waiting = [*self._waiting, entry]
        # Waiting requests must leave room for the work of each, or it could never start.
        later = sum(e.request_bytes for e in waiting) + max(e.work_bytes for e in waiting)
        if len(waiting) > self._most_waiting:
            cause = f"{self._most_waiting} {self.name} are waiting already"
        elif max(later, self._used_bytes() + entry.request_bytes) > self.memory_bytes:
            cause = f"{self.name} fill their {self.memory_bytes >> 20:,} MiB of the memory budget"
        else:
            return
        raise CallError(grpc.StatusCode.RESOURCE_EXHAUSTED, f"{cause}: try again later")

    def _may_start(self, entry: _Entry) -> bool:
        return (
            self._waiting[0] is entry
            and len(self._running) < self._at_once
            and self._used_bytes() + entry.work_bytes <= self.memory_bytes
        )

    def _used_bytes(self) -> int:
        requests = sum(entry.request_bytes for entry in self._running + self._waiting)
        return requests + sum(entry.work_bytes for entry in self._running)

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()
