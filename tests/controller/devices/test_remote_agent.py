"""Both ends of an agent's stream over real gRPC, with simulated shapers behind the service."""

import queue
import select
import socket
import threading
import time
from contextlib import ExitStack, closing, suppress
from types import SimpleNamespace

import numpy as np
import pytest

from fairhose.agent.service import MOST_STREAMS, AgentService
from fairhose.controller.devices import remote_agent
from fairhose.controller.devices.remote_agent import RemoteAgent
from fairhose.proto import transport
from fairhose.proto.agent import HostLimits, Update
from fairhose.proto.v1.agent_pb2_grpc import add_AgentServicer_to_server
from fairhose.simulator.devices.shapers import SimulatedShapers
from tests.lab.waiting import until

LONG_S = 30


class Shapers(SimulatedShapers):
    """Counts its readings. While `free` is cleared, each call hangs."""

    def __init__(self):
        super().__init__(time.monotonic)
        self.readings, self.noticed, self.free = 0, [], threading.Event()
        self.marker = SimpleNamespace(notices=lambda: [self.noticed.pop() for _ in self.noticed[:]])
        self.free.set()

    def read(self):
        self.free.wait()
        self.readings += 1
        return super().read()

    def apply(self, update):
        self.free.wait()
        return super().apply(update)


@pytest.fixture
def host():
    with ExitStack() as stack:

        def start(address="127.0.0.1:0", serving=True):
            host.server = transport.new_server(MOST_STREAMS + 1, max_message_bytes=16 * 2**20)
            if serving:
                add_AgentServicer_to_server(AgentService(host.shapers), host.server)
            host.target = transport.listen(host.server, address)
            host.server.start()
            stack.callback(host.server.stop, None)

        def connect(target=None):
            return stack.enter_context(closing(RemoteAgent(target or host.target)))

        host = SimpleNamespace(shapers=Shapers(), start=start, connect=connect)
        start()
        stack.callback(host.shapers.free.set)
        yield host


def update(reading, ids=(), mbps=5.0, removed=()):
    ids = np.array(ids, np.uint64)
    limits = HostLimits(ids, np.full(len(ids), 1.0) * mbps, np.ones(len(ids)))
    return Update(limits, np.array(removed, np.uint64), 60, reading.token, False)


def read(remote):
    return remote.read(LONG_S).result()


def test_20000_pairs_are_set_and_5000_replaced_in_one_update(host):
    remote = host.connect()
    assert remote.apply(update(read(remote), range(20_000)), LONG_S).result().refused == []
    replacing = update(read(remote), range(5000, 25_000), 7.0, removed=range(5000))
    assert remote.apply(replacing, LONG_S).result().refused == []
    limits = read(remote).limits
    assert (limits.ids.tolist(), set(limits.mbps)) == (list(range(5000, 25_000)), {7})


@pytest.mark.parametrize("mbps", [np.nan, -1, 0, np.inf])
def test_nonsense_is_refused_whole_and_the_stream_goes_on(host, mbps):
    remote = host.connect()
    receipt = remote.apply(update(read(remote), [1, 2], np.array([5, mbps])), LONG_S).result()
    assert "above zero" in receipt.refused[0]
    assert not len(read(remote).limits.ids)


def pushed(host):
    """A watching client, its first reading, and a second one on its way unasked."""
    remote = host.connect()
    remote.watch(lambda _: None, 60)
    first = read(remote)
    remote._next_read_s = time.monotonic() + 0.3  # the interval is nearly over
    assert remote.apply(update(first, [1]), LONG_S).result().refused == []
    until(lambda: remote._stream.unread, "the agent to send a reading")
    return remote, first


@pytest.mark.slow
def test_after_an_update_the_next_reading_comes_unasked(host):
    remote, _ = pushed(host)
    assert (read(remote).limits.ids.tolist(), host.shapers.readings) == ([1], 2)


@pytest.mark.slow
def test_an_update_that_the_next_reading_overtakes_changes_nothing_and_is_no_fault(host):
    remote, first = pushed(host)
    assert remote.apply(update(first, [2]), LONG_S).result().overtaken
    assert read(remote).limits.ids.tolist() == host.shapers.limits.ids.tolist() == [1]


def test_an_interval_that_begins_early_asks_for_its_reading(host):
    remote = host.connect()
    remote.watch(lambda _: None, 60)
    remote.apply(update(read(remote), [1]), LONG_S).result()
    assert (read(remote).limits.ids.tolist(), host.shapers.readings) == ([1], 2)


def test_an_update_is_refused_once_another_controller_has_read_the_host(host):
    first, second = host.connect(), host.connect()
    held_up = update(read(first), [1])
    read(second)
    receipt = first.apply(held_up, LONG_S).result()
    assert ("outdated" in receipt.refused[0], receipt.overtaken) == (True, False)
    assert not len(read(second).limits.ids)


def test_an_agent_that_is_late_with_an_update_catches_up_with_one_reading(host):
    remote = host.connect()
    remote.watch(lambda _: None, 60)
    late = update(read(remote), [1])
    host.shapers.free.clear()
    assert str(remote.apply(late, 0.01).exception()) == "does not answer"
    for _ in range(3):
        assert str(remote.read(0.01).exception()) == "does not answer"
    host.shapers.free.set()
    until(lambda: remote._stream.unread, "the late reading")
    reading = read(remote)
    assert (reading.limits.ids.tolist(), host.shapers.readings) == ([1], 2)
    assert remote.apply(update(reading, [2]), LONG_S).result().refused == []


def test_a_stream_that_is_stuck_on_a_live_connection_is_replaced(host, monkeypatch):
    monkeypatch.setattr(remote_agent, "_STUCK_S", 0.2)
    remote = host.connect()
    read(remote)
    remote._stream.readings += 1  # the agent now ignores what is asked on it
    assert str(remote.read(0.01).exception()) == "does not answer"
    until(lambda: not remote.read(0.15).exception(), "a new stream")


def test_every_stream_gets_the_notices(host):
    heard = queue.Queue(), queue.Queue()
    for each in heard:
        remote = host.connect()
        remote.watch(each.put, 60)
        read(remote)
    host.shapers.noticed.append(2**63 + 5)
    assert [each.get(timeout=LONG_S).tolist() for each in heard] == [[2**63 + 5]] * 2


def test_streams_that_were_left_open_never_lock_a_controller_out(host):
    controller = host.connect()
    read(controller)
    stream = controller._stream
    for _ in range(3 * MOST_STREAMS):
        read(host.connect())
        read(controller)
    assert controller._stream is stream


def test_a_restarted_agent_is_read_whole(host):
    remote = host.connect()
    remote.apply(update(read(remote), [1, 2]), LONG_S).result()
    read(remote)
    host.server.stop(None).wait()
    until(lambda: "unavailable" in str(remote.read(LONG_S).exception()), "the fault")
    host.shapers = Shapers()
    host.start(host.target)
    until(lambda: not remote.read(LONG_S).exception(), "the agent")
    assert not len(read(remote).limits.ids)


def test_an_agent_of_another_release_is_named_as_such(host):
    host.start(serving=False)
    assert "upgrade both" in str(host.connect().read(LONG_S).exception())


class Relay:
    """Passes TCP on. While `silent`, its connections lose every byte, and do so for ever."""

    def __init__(self, target):
        self.target, self.silent, self.ended = target.split(":"), False, False
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.thread = threading.Thread(target=self.run)
        self.thread.start()

    def run(self):
        peers = {}
        with ExitStack() as stack:
            while not self.ended:
                ready = select.select([self.listener, *peers], [], [], 0.02)[0]
                if self.listener in ready:
                    near = stack.enter_context(self.listener.accept()[0])
                    far = stack.enter_context(socket.create_connection(self.target))
                    peers |= {near: far, far: near}
                if self.silent:
                    peers.clear()
                for each in peers.keys() & ready:
                    with suppress(OSError):
                        peers[each].sendall(each.recv(2**16))

    def close(self):
        self.ended = True
        self.thread.join()
        self.listener.close()


@pytest.mark.slow
def test_a_connection_whose_packets_vanish_is_given_up_for_a_new_one(host):
    with closing(Relay(host.target)) as relay:
        remote = host.connect(relay.address)
        read(remote)
        relay.silent = True
        until(lambda: str(remote.read(0.1).exception()) == "does not answer", "the silence")
        relay.silent = False
        # With gRPC's usual keepalive this would take longer.
        until(lambda: not remote.read(1).exception(), "a new connection", 15)
