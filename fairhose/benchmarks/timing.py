"""How the benchmarks time a call."""

import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import TypeVar

T = TypeVar("T")


def timed(call: Callable[[], T], repeats: int) -> tuple[T, float]:
    """The result, and the median time in milliseconds."""
    return timed_in_turn([call], repeats)[0]


def timed_in_turn(calls: Sequence[Callable[[], T]], repeats: int) -> list[tuple[T, float]]:
    """`timed` for several calls, which take turns so that they meet the same noise."""
    results: dict[int, T] = {}
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(repeats):
        for number, call in enumerate(calls):
            began = time.perf_counter()
            results[number] = call()
            times[number].append((time.perf_counter() - began) * 1e3)
    return [(results[number], median(ms)) for number, ms in enumerate(times)]
