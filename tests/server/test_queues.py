"""Turns and memory in one queue of calls."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.server.calls import CallError
from fairhose.server.queues import CallQueue


class Context:
    def __init__(self):
        self.active, self.callbacks, self.waits = True, [], threading.Event()

    def is_active(self):
        return self.active

    def add_callback(self, callback):
        self.callbacks.append(callback)
        self.waits.set()

    def end(self):
        self.active = False
        for callback in self.callbacks:
            callback()


def waiting(threads, queue, request_bytes=0, work_bytes=0):
    """A call that has had to wait, and what becomes of it."""
    context = Context()

    def call():
        with queue.turn(context, request_bytes, work_bytes):
            return "ran"

    outcome = threads.submit(call)
    assert context.waits.wait(30)
    return context, outcome


def refusal(queue, *sizes):
    with pytest.raises(CallError) as error, queue.turn(Context(), *sizes):
        pass
    assert error.value.code == grpc.StatusCode.RESOURCE_EXHAUSTED
    return str(error.value)


def test_a_call_waits_for_memory_and_leaves_when_it_ends():
    queue = CallQueue("calls", 8, 8, 100)
    with ThreadPoolExecutor() as threads, queue.turn(Context(), 10, 50):
        context, large = waiting(threads, queue, 10, 50)
        _, small = waiting(threads, queue, 1, 1)  # it would fit, but came later
        context.end()
        assert large.exception(30).code == grpc.StatusCode.CANCELLED
        assert small.result(30) == "ran"


def test_too_many_waiting_calls_are_refused():
    queue = CallQueue("slow calls", 1, 2)
    with ThreadPoolExecutor() as threads, queue.turn(Context()):
        outcomes = [waiting(threads, queue)[1] for _ in range(2)]
        assert "2 slow calls are waiting" in refusal(queue)
    assert [outcome.result() for outcome in outcomes] == ["ran", "ran"]


def test_waiting_requests_count_and_leave_room_for_the_work_before_them():
    queue = CallQueue("slow calls", 1, 8, 100 << 20)
    with ThreadPoolExecutor() as threads, queue.turn(Context(), 10 << 20, 30 << 20):
        assert "fill their 100 MiB" in refusal(queue, 61 << 20, 0)
        _, outcome = waiting(threads, queue, 10 << 20, 80 << 20)
        assert "fill their 100 MiB" in refusal(queue, 11 << 20, 0)
    assert outcome.result() == "ran"


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 70)), min_size=1, max_size=12))
def test_every_call_runs_within_the_limits_or_is_refused(sizes):
    queue, running, seen = CallQueue("calls", 3, 8, 100), [], []

    def call(size):
        with queue.turn(Context(), *size):
            running.append(sum(size))
            threading.Event().wait(0.001)
            seen.append(running.copy())
            running.remove(sum(size))

    with ThreadPoolExecutor(len(sizes)) as threads:
        errors = [outcome.exception(30) for outcome in [threads.submit(call, s) for s in sizes]]
    assert {error.code for error in errors if error} <= {grpc.StatusCode.RESOURCE_EXHAUSTED}
    assert len(seen) == errors.count(None) > 0
    assert all(len(together) <= 3 and sum(together) <= 100 for together in seen)
