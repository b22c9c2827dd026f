"""What slow and abandoned calls cost the quick callers of a real server."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection

import grpc
import numpy as np

from fairhose.benchmarks.processes import family, live_processes
from fairhose.client import Client
from fairhose.errors import UnavailableError
from fairhose.fabric.generate import sparse_sample
from fairhose.models.workers import worker
from fairhose.proto import allocation, delay, transport
from fairhose.queueing.network import Flows, Network, Scheduler
from fairhose.reports.terminal import say, show
from fairhose.server.costs import delay_cost
from fairhose.server.dispatch import MEMORY_BYTES
from fairhose.simulator.lab.traffic import sleep_until
from fairhose.simulator.private_server import server_process

DEADLINE_S = 0.3
LP_CALLS, DELAY_CALLS = 10, 4
_HOSTS, _CONTROLLER_PAIRS = 288, 100_000
_SPACING_S, _SAMPLE_S, _QUIET_S = 0.1, 0.05, 0.5
_PATIENCE_S = 3600.0

Calls = Sequence[grpc.Future]


def run(rounds: int, lp_pairs: int, hops: int) -> None:
    """The `lp` calls are abandoned two fifths of the way through the rounds."""
    with server_process() as (server, ready), Client(target := ready()) as client:
        callers, after_s = _quick_callers(client), 0.4 * rounds * _SPACING_S
        trials = {"alone": _take_turns(callers, rounds)}
        for way, abandoned in _WAYS.items():
            with _Usage(server.pid) as usage, abandoned(target, lp_pairs, after_s):
                abandoned_at = time.monotonic() + after_s
                trials[f"{LP_CALLS} lp calls, {way}"] = times = _take_turns(callers, rounds)
                usage.wait_until_quiet()
            ratio = np.median(times[0]) / np.median(trials["alone"][0])
            say(
                f"{way}: workers idle {max(usage.busy_at - abandoned_at, 0):.2f} s later; "
                f"the first caller's median is {ratio:.2f}x that alone"
            )

        network, flows = _worst_delay_request(hops)
        data, method = delay.encode_request(network, [flows]), f"/{delay.SERVICE}/PredictDelay"
        with _Usage(server.pid) as usage, _calls(target, method, [data] * DELAY_CALLS) as calls:
            trials[f"{DELAY_CALLS} delay calls"] = _take_turns(callers, rounds)
            answered = sum(call.exception() is None for call in calls)
        say(
            f"{answered} of {DELAY_CALLS} delay calls "
            f"of {hops:,} hops answered, each estimated at "
            f"{delay_cost(network, [flows]).memory_bytes >> 20:,} MiB; all processes went from "
            f"{usage.resident[0] >> 20:,} to at most {max(usage.resident) >> 20:,} MiB, "
            f"with a budget of {MEMORY_BYTES >> 20:,}"
        )

        with _lp_calls(target, lp_pairs, _PATIENCE_S):
            time.sleep(after_s)
            members, began = family(server.pid), time.monotonic()
            server.terminate()
            server.wait()
            took_s, live = time.monotonic() - began, live_processes()
        left = sum(member.pid in live for member in members)
        say(f"SIGTERM beside {LP_CALLS} lp calls: ended in {took_s:.2f} s, {left} processes left")
    title = f"Missed of {rounds} deadlines of {DEADLINE_S} s, median and longest ms"
    show(title, ("", *callers), ((name, *map(_latency, times)) for name, times in trials.items()))


def _quick_callers(client: Client) -> dict[str, Callable[[], object]]:
    callers: dict[str, Callable[[], object]] = {}
    for hosts, pairs in ((4, 3), (_HOSTS, _CONTROLLER_PAIRS)):
        sample = sparse_sample(hosts, pairs, 1)
        ask = partial(client.allocate, sample.topology, sample.demands)
        ask()  # sends the topology
        callers[f"{pairs:,} pairs"] = partial(ask, timeout_s=DEADLINE_S)
    return callers | {"health check": partial(client.wait_ready, DEADLINE_S)}


def _take_turns(callers: dict[str, Callable[[], object]], rounds: int) -> np.ndarray:
    """Seconds [callers, rounds], and infinity where no answer came in time."""
    times = np.full((len(callers), rounds), np.inf)
    for number in range(rounds):
        next_at = time.monotonic() + _SPACING_S
        for row, call in enumerate(callers.values()):
            began = time.monotonic()
            with suppress(UnavailableError):
                call()
                times[row, number] = time.monotonic() - began
        sleep_until(next_at)
    return times


def _latency(times: np.ndarray) -> str:
    return f"{(times > DEADLINE_S).sum()} {1e3 * np.median(times):5.1f} {1e3 * times.max():5.1f}"


@contextmanager
def _calls(
    target: str, path: str, requests: list[bytes], timeout_s: float = _PATIENCE_S
) -> Iterator[Calls]:
    """Sent together, on a connection of their own."""
    with transport.connect(target) as channel:
        method: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(path)
        calls = [
            method.future(data, timeout_s, ((transport.REQUEST_BYTES_KEY, str(len(data))),))
            for data in requests
        ]
        yield calls  # named, since gRPC cancels a call that nothing refers to


def _lp_calls(target: str, pairs: int, timeout_s: float) -> AbstractContextManager[Calls]:
    sample = sparse_sample(_HOSTS, pairs, 0)
    request = allocation.WireRequest(
        sample.topology, sample.demands, None, "throughput", "lp", 0, None
    )
    requests = [allocation.encode_request(request)] * LP_CALLS
    return _calls(target, f"/{allocation.SERVICE}/Allocate", requests, timeout_s)


@contextmanager
def _cancelled(target: str, pairs: int, after_s: float) -> Iterator[None]:
    with _lp_calls(target, pairs, _PATIENCE_S) as calls:
        threading.Timer(after_s, lambda: [call.cancel() for call in calls]).start()
        yield


@contextmanager
def _killed(target: str, pairs: int, after_s: float) -> Iterator[None]:
    with ExitStack() as caller:
        if not caller.enter_context(worker(_call_and_wait, target, pairs)).poll(60):
            raise UnavailableError("the process that calls `lp` did not start")
        (killer := threading.Timer(after_s, caller.close)).start()
        yield
        killer.join()


def _call_and_wait(parent: Connection, target: str, pairs: int) -> None:
    with _lp_calls(target, pairs, _PATIENCE_S):
        parent.send("sent")
        parent.poll(None)


_WAYS: dict[str, Callable[[str, int, float], AbstractContextManager[object]]] = {
    "deadline passed": _lp_calls,
    "cancelled": _cancelled,
    "caller killed": _killed,
}


def _worst_delay_request(hops: int) -> tuple[Network, Flows]:
    """Random paths through eight queues a link, so that almost no two hops are alike."""
    rng, flows, links = np.random.default_rng(0), hops // 4, max(hops // 32, 1)
    network = Network.of(np.full(links, 1e9), scheduler=Scheduler.WFQ, weights=[1] * 8)
    unrouted = Flows.of(2e7, [[]] * flows, traffic_class=rng.integers(8, size=flows))
    start, path_links = 4 * np.arange(flows + 1), rng.integers(links, size=4 * flows)
    return network, replace(unrouted, path_start=start, path_links=path_links)


class _Usage:
    """Samples a server's processes while its block runs."""

    def __init__(self, pid: int) -> None:
        self.resident: list[int] = []  # bytes of all together
        self.busy_at = time.monotonic()  # when one beside the server last used the processor
        self._pid, self._done = pid, threading.Event()
        self._thread = threading.Thread(target=self._sample)

    def __enter__(self) -> "_Usage":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def wait_until_quiet(self) -> None:
        while time.monotonic() < self.busy_at + _QUIET_S:
            time.sleep(_SAMPLE_S)

    def _sample(self) -> None:
        before = None
        while not self._done.is_set():
            members = family(self._pid)
            self.resident.append(sum(member.resident_bytes for member in members))
            ticks = {member.pid: member.cpu_ticks for member in members[1:]}
            if ticks != before:
                self.busy_at, before = time.monotonic(), ticks
            self._done.wait(_SAMPLE_S)
