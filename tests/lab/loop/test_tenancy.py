"""What a VM can and cannot reach or get away with."""

import subprocess
import sys
import time

import pytest

from fairhose.agent.devices import Names
from fairhose.simulator.lab.handle import Lab
from fairhose.simulator.lab.traffic import Traffic
from tests.lab.waiting import pair_status, until_rate

FABRIC = """
fabric: {spines: [s1, s2], spine_link: 40Mbps, host_link: 40Mbps, leaves: {l1: [a], l2: [b]}}
tenants:
  red:
    min: 2Mbps
    max: 5Mbps
    vms:
      red-1: {host: a, address: 10.0.0.1}
      red-2: {host: b, address: 10.0.0.2}
      red-3: {host: a, address: 10.0.0.3}
      red-4: {host: b, address: 10.0.0.4}
      web1: {host: a, address: 10.0.0.5}
  "$(reboot); <b>":
    min: 2Mbps
    max: 2Mbps
    vms:
      blue-1: {host: a, address: 10.0.0.1}
      "blue 2; true": {host: b, address: 10.0.0.2}
      Web1: {host: a, address: 10.0.0.6}
      zürich: {host: b, address: 10.0.0.7}
"""

# Sends 20 Mbit/s of raw frames for two seconds: source MAC, destination MAC.
SEND = """
import socket, sys, time
wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
wire.bind(("eth0", 0))
frame = bytes.fromhex(sys.argv[2] + sys.argv[1] + "0800") + bytes(1236)
start = time.monotonic()
for number in range(4000):
    time.sleep(max(start + number / 2000 - time.monotonic(), 0))
    wire.send(frame)
"""


@pytest.fixture(scope="module")
def lab(lab_server):
    with Lab.start(FABRIC, server=lab_server) as running:
        yield running


def received(lab, vm, what="packets"):
    return int(lab.run(vm, "cat", f"/sys/class/net/eth0/statistics/rx_{what}").stdout)


def answered(lab, vm, address):
    ping = lab.run(vm, "ping", "-c3", "-i0.05", "-W0.5", "-s1000", address)
    return ping.stdout.count("bytes from")


def test_a_new_pairs_first_packets_pass_at_once(lab):
    assert not pair_status(lab, "red-3", "red-4")
    assert answered(lab, "red-3", "10.0.0.4") == 3


def test_equal_addresses_lead_to_the_own_tenants_vm(lab):
    before = received(lab, "blue 2; true", "bytes")
    assert answered(lab, "red-1", "10.0.0.2") == 3
    assert received(lab, "blue 2; true", "bytes") < before + 1000  # its own tenant's multicast
    assert answered(lab, "blue-1", "10.0.0.2") == 3
    assert received(lab, "blue 2; true", "bytes") >= before + 3000


def test_a_vm_knows_its_own_tenants_vms_by_name(lab):
    def pinged(vm, name):
        return lab.run(vm, "env", "LC_ALL=C.UTF-8", "ping", "-c3", "-i0.05", "-W1", name).stdout

    assert "bytes from Web1 (10.0.0.6)" in pinged("blue-1", "Web1")
    assert "bytes from web1 (10.0.0.5)" in pinged("red-1", "Web1")
    assert "10.0.0.7" in pinged("blue-1", "zürich").partition("bytes from")[2]
    assert lab.run("zu\u0308rich", "getent", "hosts", "blue-1").stdout.startswith("10.0.0.1 ")
    assert lab.run("blue-1", "getent", "hosts", "red-3").stdout == ""


def test_a_lookup_waits_for_no_name_server(lab):
    """A query for a server that is out of reach would leave the VM, first as ARP."""
    lookups = "import socket; print(socket.getfqdn(), socket.getfqdn('10.9.9.9'))"
    assert lab.run("Web1", sys.executable, "-c", lookups).stdout.split() == [
        "localhost",
        "10.9.9.9",
    ]
    neighbours = lab.run("Web1", "ip", "neigh", "show", "nud", "incomplete", "nud", "failed")
    assert (neighbours.returncode, neighbours.stdout) == (0, "")


@pytest.mark.parametrize("last", [3, 4], ids=["same host", "other host"])
def test_another_tenants_vm_is_out_of_reach_even_with_its_mac(lab, last):
    neighbour = "ip", "neigh", "replace", f"10.0.0.{last}", "lladdr", f"02:00:0a:00:00:0{last}"
    assert lab.run("blue-1", *neighbour, "dev", "eth0").returncode == 0
    before = received(lab, f"red-{last}")
    lab.run("blue-1", "ping", "-c30", "-i0.01", "-s1000", "-W0.2", f"10.0.0.{last}")
    assert received(lab, f"red-{last}") - before < 5  # its own tenant's ARP may still come


@pytest.mark.parametrize(
    ("source", "least_mbps", "most_mbps"),
    [("02000a000001", 1.5, 5.3), ("02000a000003", 0, 0.01), ("02deadbeef00", 0, 0.01)],
    ids=["own MAC, forged IP", "a neighbour's MAC", "an invented MAC"],
)
def test_a_forged_source_escapes_no_limit(lab, source, least_mbps, most_mbps):
    before = received(lab, "red-2", "bytes")
    began_s = time.monotonic()
    assert lab.run("red-1", sys.executable, "-c", SEND, source, "02000a000002").returncode == 0
    mbps = (received(lab, "red-2", "bytes") - before) * 8e-6 / (time.monotonic() - began_s)
    assert least_mbps <= mbps <= most_mbps


def test_tcp_reaches_a_low_limit_and_pairs_have_meters_of_their_own(lab):
    with Traffic(lab) as traffic:
        slow = traffic.tcp("blue-1", "blue 2; true")
        twins = [traffic.udp("red-1", "red-2", 9), traffic.udp("red-3", "red-4", 9)]
        span = twins[1].started_s + 3, twins[1].started_s + 6
        assert slow.mbps(*span) == pytest.approx(2, rel=0.1)
        assert [twin.mbps(*span) for twin in twins] == pytest.approx([5, 5], rel=0.05)
        flows = lab.run("a", "ovs-ofctl", "-OOpenFlow13", "dump-flows", "br-int", "table=2").stdout
    meters = [word for word in flows.replace(",", " ").split() if "meter:" in word]
    assert len(set(meters)) == len(meters) >= 6


def test_the_meter_holds_when_the_shaper_is_gone(lab):
    with Traffic(lab) as traffic:
        flood = traffic.udp("red-1", "red-2", 20)
        # Not for the pair to be greedy, which it may still be from an earlier test. Deleting a
        # qdisc drops packets, and iperf3 never repeats the datagram that opens its stream.
        until_rate(flood, 4.5)
        lab.signal("agent:a", 9)
        shaper = Names.at(lab.fabric.wiring.vms[0].port).shaper
        subprocess.run(lab.command("a", ["tc", "qdisc", "del", "dev", shaper, "root"]), check=True)
        now = time.monotonic()
        assert flood.mbps(now + 2.5, now + 4.5) == pytest.approx(5, rel=0.12)
    lab.restart("agent:a")
    lab.wait_ready(30)
