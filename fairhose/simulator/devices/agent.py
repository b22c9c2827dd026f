"""A simulated agent as the controller reaches it, with the faults that a call can meet."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Literal, TypeVar

from fairhose.errors import UnavailableError
from fairhose.proto.agent import Ids, Reading, Receipt, Update
from fairhose.simulator.devices.shapers import SimulatedShapers

T = TypeVar("T")

# A late agent acts, but its answer is lost. Updates to a delayed one arrive after later calls.
Fault = Literal["dead", "stalled", "late", "delayed"]


class SimulatedAgent:
    def __init__(self, clock: Callable[[], float], frame_bytes: int) -> None:
        self.shapers = SimulatedShapers(clock, frame_bytes)
        self.fault: Fault | None = None
        self.notify: Callable[[Ids], None] = lambda _: None
        self.after_update: Callable[[], None] = lambda: None
        self._on_their_way: list[Update] = []

    def read(self, timeout_s: float) -> Future[Reading]:
        return self._answer(self.shapers.read)

    def apply(self, update: Update, timeout_s: float) -> Future[Receipt]:
        if self.fault == "delayed":
            self._on_their_way.append(update)
            return Future()
        return self._answer(lambda: self._apply(update))

    def watch(self, take: Callable[[Ids], None], interval_s: float) -> None:
        self.notify = take

    def close(self) -> None:
        pass

    def deliver_delayed(self) -> None:
        while self.fault is None and self._on_their_way:
            self._apply(self._on_their_way.pop(0))

    def _apply(self, update: Update) -> Receipt:
        receipt = self.shapers.apply(update)
        self.after_update()
        return receipt

    def _answer(self, work: Callable[[], T]) -> Future[T]:
        answer: Future[T] = Future()
        if self.fault == "dead":
            answer.set_exception(UnavailableError("agent: unavailable"))
        elif self.fault == "late":
            work()
        elif self.fault != "stalled":
            answer.set_result(work())
        return answer
