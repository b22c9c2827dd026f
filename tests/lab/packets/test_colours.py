"""The code points that packets carry, and what the links and the receivers make of them."""

import signal
import socket
import statistics
import struct
import time
from collections import Counter
from contextlib import suppress

import pytest

from fairhose.benchmarks.isolation import BOTTLENECK, BRONZE_MIN_MBPS, GOLD_MIN_MBPS
from fairhose.simulator.lab.datagrams import Datagrams
from fairhose.simulator.lab.sockets import sockets_in
from tests.lab.waiting import until_rate

AF11, AF13, FIRST_CLASS_SELECTOR, ECT_0 = 10, 14, 8, 2
IPV4, IPV6 = 0x0800, 0x86DD
EXPERIMENTAL = 253  # an IP protocol that nothing answers
PACKET_BYTES = 1400
FRAME_MBIT = (PACKET_BYTES + 64) * 8e-6


def with_queues(queues):
    return BOTTLENECK.replace("  leaves:", f"  queues: {{{queues}}}\n  leaves:")


def packet(version, traffic_class):
    """To and from the unspecified address, since the fabric forwards by MAC."""
    if version == IPV4:
        header = struct.pack("!BBHIBB", 0x45, traffic_class, PACKET_BYTES, 0, 1, EXPERIMENTAL)
    else:
        header = struct.pack(
            "!IHBB", 6 << 28 | traffic_class << 20, PACKET_BYTES - 40, EXPERIMENTAL, 1
        )
    return header.ljust(PACKET_BYTES, b"\0")


def marked_flood(lab, version, dscp, mbps, seconds):
    """From bronze-1 to bronze-2. Returns the Mbit/s that arrived with each DSCP, and the ECNs."""
    sender, receiver = (
        sockets_in(lab, vm, socket.SOCK_DGRAM, family=socket.AF_PACKET)[0]
        for vm in ("bronze-1", "bronze-2")
    )
    mac = lab.fabric.wiring.vms[lab.fabric.vm_index["bronze-2"]].mac.to_bytes(6)
    marked, arrived, ecns = packet(version, dscp << 2 | ECT_0), Counter(), set()
    with sender, receiver:
        receiver.bind(("eth0", version))
        began_s = time.monotonic()
        for number in range(int(mbps * seconds / FRAME_MBIT)):
            time.sleep(max(began_s + number * FRAME_MBIT / mbps - time.monotonic(), 0))
            with suppress(BlockingIOError):
                sender.sendto(marked, socket.MSG_DONTWAIT, ("eth0", version, 0, 0, mac))
            with suppress(BlockingIOError):
                while first := int.from_bytes(receiver.recv(2, socket.MSG_DONTWAIT)):
                    traffic_class = (first if version == IPV4 else first >> 4) & 0xFF
                    arrived[traffic_class >> 2] += FRAME_MBIT / seconds
                    ecns.add(traffic_class & 3)
    return arrived, ecns


def test_a_tenant_that_marks_its_flood_green_gains_nothing(start_lab):
    lab, traffic = start_lab(BOTTLENECK)
    for version in (IPV4, IPV6):
        mbps, ecns = marked_flood(lab, version, AF11, mbps=15, seconds=2)
        assert ecns == {ECT_0}
        assert mbps[AF11] == pytest.approx(BRONZE_MIN_MBPS, rel=0.1)
        assert mbps[AF13] > 2 * BRONZE_MIN_MBPS

    victim = traffic.tcp("gold-1", "gold-2")
    until_rate(victim, GOLD_MIN_MBPS)
    lab.signal("agent:b", signal.SIGSTOP)  # so that the flood's limit cannot fall
    for version in (IPV4, IPV6):
        began_s = time.monotonic()
        mbps, _ = marked_flood(lab, version, AF11, mbps=25, seconds=2)
        assert mbps.total() >= 0.9 * BRONZE_MIN_MBPS
        assert victim.mbps(began_s + 0.5, began_s + 2) >= 0.9 * GOLD_MIN_MBPS


def test_without_colours_a_tenant_cannot_claim_a_better_class(start_lab):
    lab, _ = start_lab(with_queues("scheduler: priority, classes: 2, drop_precedence: false"))
    for version in (IPV4, IPV6):
        mbps, ecns = marked_flood(lab, version, FIRST_CLASS_SELECTOR, mbps=2, seconds=0.3)
        assert (set(mbps), ecns) == ({0}, {ECT_0})


@pytest.mark.parametrize(
    "queues", ["scheduler: priority, classes: 2", "scheduler: weighted, weights: [1, 3]"]
)
def test_under_any_scheduler_a_full_link_drops_borrowed_packets_and_no_green_one(start_lab, queues):
    lab, traffic = start_lab(with_queues(queues))
    flood = traffic.udp("bronze-1", "bronze-2", 40)
    until_rate(flood, 17)
    lab.signal("agent:b", signal.SIGSTOP)
    with Datagrams(lab) as datagrams:
        owed = datagrams.poisson("gold-1", "gold-2", 8)
        since_s = time.monotonic() + 0.5
        delays_ms = owed.delays_ms(since_s, since_s + 1.5)
        sent = sum(since_s <= sent_s < since_s + 1.5 for sent_s in owed.sent_s[:])
    assert len(delays_ms) == sent > 500
    assert statistics.median(delays_ms) < 20  # a full buffer would take 60
    assert flood.mbps(since_s, since_s + 1.5) == pytest.approx(12, rel=0.15)
