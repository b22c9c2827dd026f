"""TCP behind the agent's shaper, on a path with a long round trip."""

import queue
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from fairhose.agent.programs import run
from fairhose.benchmarks.host.flows import OffloadedFlow
from fairhose.benchmarks.host.machines import Machines
from fairhose.benchmarks.host.rates import limit
from fairhose.fabric.wiring import format_mac
from fairhose.simulator.lab.cables import relay
from fairhose.simulator.lab.traffic import sleep_until
from tests.lab.waiting import until

FABRIC = """
fabric: {spines: [s], spine_link: 1Gbps, host_link: 1Gbps, leaves: {l: [host]}, link_delay: 10ms}
tenants:
  t:
    min: 100Mbps
    vms:
      one: {host: host, device: tap1, port: 1}
      two: {host: host, device: tap2, port: 2}
"""
ROUND_TRIP_S = 0.08  # four links, there and back
ALL_PROTOCOLS = 3
MBPS = 20


@pytest.fixture
def machines():
    """What `one` sends goes on at once, and what `two` sends waits for the whole round trip."""
    with Machines(FABRIC) as machines:
        machines.plug("one")
        host, guest, two = *map(machines.namespaces.get, ("host", "two")), machines.wired("two")
        inner = f"eth0 address {format_mac(two.mac)} mtu 1450 netns {guest.path}"
        host.run(
            "ip",
            "link add tap2 up master br0 type veth peer near",
            f"link add far up arp off type veth peer {inner}",
            "link set near up arp off",
        )
        host.run("tc", *relay("near", "far")[:2])
        guest.run("ip", f"address add {two.address} dev eth0", "link set eth0 up")
        with guest.entered():
            run("ethtool", "-K", "eth0", "tx", "off")
        with host.entered():
            wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        with wire, delaying(wire, "far", "near"):
            machines.start_agent("host")
            yield machines


@contextmanager
def delaying(wire, source, sink):
    """Threads stand in for netem, which not every kernel has."""
    wire.bind((source, ALL_PROTOCOLS))
    wire.settimeout(0.1)
    frames, done = queue.SimpleQueue(), threading.Event()

    def receive():
        while not done.is_set():
            with suppress(TimeoutError):
                frame, (_, _, kind, *_) = wire.recvfrom(2048)
                if kind != socket.PACKET_OUTGOING:
                    frames.put((time.monotonic() + ROUND_TRIP_S, frame))
        frames.put(None)

    def send():
        for due_s, frame in iter(frames.get, None):
            sleep_until(due_s)
            wire.sendto(frame, (sink, 0))

    with ThreadPoolExecutor() as threads:
        running = [threads.submit(each) for each in (receive, send)]
        try:
            yield
        finally:
            done.set()
        for each in running:
            each.result()


def test_tcp_keeps_its_grant_through_the_losses_in_its_shaper(machines):
    limit(machines, MBPS, MBPS)

    def dropped():
        return machines.agents["host"].read(20).result().counts[:, 2].sum()

    with OffloadedFlow(machines, "one", "two") as flow:

        def kept_after_a_loss():
            before = dropped()
            until(lambda: dropped() > before, "a loss")
            # The receiver's data stands still until the loss is repaired, and then catches up.
            since_s = time.monotonic() + 4 * ROUND_TRIP_S
            return flow.mbps(since_s, since_s + 0.5) >= 0.97 * MBPS

        sleep_until(flow.started_s + 2)  # by when the shaper's queue has shrunk
        until(kept_after_a_loss, "the whole grant just after a loss", timeout_s=30)
