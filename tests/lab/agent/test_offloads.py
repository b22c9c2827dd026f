"""Offloaded packets through the agent: counted, limited and coloured as the frames they become."""

import socket
import time
from collections import Counter
from contextlib import suppress

import pytest

from fairhose.benchmarks.host.flows import OffloadedFlow
from fairhose.benchmarks.host.rates import limit, two_vms
from fairhose.proto.agent import pair_id
from tests.lab.waiting import until

AF11, UDP_SEGMENT, UDP_GRO, IP_RECVTOS, RECEIVE_BUFFER_FORCE = 10, 103, 104, 13, 33


@pytest.fixture(scope="module", params=[1500, 9000])
def host(request):
    with two_vms(request.param) as machines:
        limit(machines, 1000, 1000)
        with OffloadedFlow(machines, "one", "two"):  # so that each knows the other's MAC
            pass
        yield machines


@pytest.fixture
def datagrams(host):
    """Sends offloaded packets of full frames. Returns the size and DSCP of each that arrived."""
    payload_bytes = host.fabric.vm_mtu - 28
    with host.namespaces["one"].entered():
        sender = socket.socket(type=socket.SOCK_DGRAM)
    with host.namespaces["two"].entered():
        receiver = socket.socket(type=socket.SOCK_DGRAM)
    receiver.bind((str(host.wired("two").address.ip), 0))
    receiver.setsockopt(socket.SOL_SOCKET, RECEIVE_BUFFER_FORCE, 2**24)
    receiver.setsockopt(socket.SOL_UDP, UDP_GRO, 1)
    receiver.setsockopt(socket.SOL_IP, IP_RECVTOS, 1)
    receiver.settimeout(10)
    sender.setsockopt(socket.SOL_UDP, UDP_SEGMENT, payload_bytes)

    def send(frames):
        sender.sendto(bytes(frames * payload_bytes), receiver.getsockname())
        arrived = []
        with suppress(TimeoutError):
            while sum(count for count, _ in arrived) < frames:
                data, options, _, _ = receiver.recvmsg(2**16, 256)
                tos = next(value[0] for level, _, value in options if level == socket.SOL_IP)
                arrived.append((len(data) // payload_bytes, tos >> 2))
        return arrived

    with sender, receiver:
        yield send


def counts(host):
    """The bytes and frames from `one` to `two`, as sent and as received."""
    one, two, reading = host.wired("one"), host.wired("two"), host.agents["host"].read(20).result()
    sent = reading.counts[reading.limits.ids == pair_id(one.port, two.mac)][0, :2]
    return sent, reading.arrivals[reading.arrival_ids == pair_id(two.port, one.mac)][0]


@pytest.mark.parametrize(("mbps", "sizes"), [(5000, [7]), (50, [1] * 7)], ids=["fast", "slow"])
def test_a_packet_stays_whole_only_for_a_fast_pair_and_counts_as_its_frames(
    host, datagrams, mbps, sizes
):
    limit(host, mbps, mbps)
    datagrams(1)  # behind whatever an earlier test left in the queue
    before = counts(host)
    assert [frames for frames, _ in datagrams(7)] == sizes
    expected = [7 * (host.fabric.vm_mtu + 14), 7]
    grown = [(now - was).tolist() for now, was in zip(counts(host), before, strict=True)]
    assert grown == [expected, expected]


def test_a_fast_pair_with_a_small_grant_still_sends_green(host, datagrams):
    limit(host, 5000, 0.5)  # its bucket holds four frames

    def green_frames():
        time.sleep(0.2)
        colours = Counter()
        for frames, dscp in datagrams(7):
            colours[dscp] += frames
        assert colours.total() == 7
        return colours[AF11]

    assert until(green_frames, "green frames") <= 4


def test_a_very_slow_pair_passes_full_frames_and_waits_no_longer_once_its_limit_rises(
    host, datagrams
):
    limit(host, 0.008, 0)
    with OffloadedFlow(host, "one", "two", udp_mbps=10):
        before = counts(host)[0]
        until(lambda: host.agents["host"].read(20).result().counts[:, 2].any(), "a full queue")
    limit(host, 50, 0)
    assert len(datagrams(7)) == 7
    # The frames that waited in the slow class were dropped, and did not hold up the new ones.
    assert counts(host)[0][1] - before[1] <= 7 + 3


@pytest.mark.parametrize("mbps", [20, 600])
def test_a_limit_counts_the_tunnel_header_of_every_frame(host, mbps):
    limit(host, mbps, mbps / 2)
    with OffloadedFlow(host, "one", "two", udp_mbps=1.5 * mbps) as flood:
        spans = ((flood.started_s + at, flood.started_s + at + 1) for at in range(1, 20))
        assert any(flood.mbps(*span) == pytest.approx(mbps, rel=0.015) for span in spans)
