"""What tenants expect of a network, with real programs and jumbo frames."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from fairhose.formats.units import TUNNEL_BYTES
from fairhose.simulator.lab.handle import Lab
from fairhose.simulator.lab.traffic import Traffic
from tests.lab.waiting import pair_status, until, until_rate

# The VMs of `twin` have the addresses and MACs of VMs of `office`.
FABRIC = """
fabric:
  spines: [spine]
  spine_link: 20Mbps
  host_link: 50Mbps
  mtu: 9000
  leaves: {left: [a], right: [b, c, d]}
tenants:
  gold: {min: 12Mbps, max: 40Mbps, vms: {gold-1: a, gold-2: b}}
  office:
    min: 5Mbps
    max: 30Mbps
    gateway: router
    vms:
      server: {host: a, address: 10.0.0.1}
      client: {host: b, address: 10.0.0.2}
      spare: {host: c, address: 10.0.0.3}
      router: {host: d, address: 10.0.0.4}
  twin:
    min: 1Mbps
    vms:
      twin-1: {host: a, address: 10.0.0.3}
      twin-2: {host: b, address: 10.0.0.2}
"""
GOLD_MIN_MBPS, OFFICE_MIN_MBPS = 12, 5
OFFICE = ["server", "client", "spare", "router"]

# For 8 s, 14 Mbit/s: IP broadcasts and multicasts, and small frames that can carry no colour.
FLOOD = """
import socket, time
udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
udp.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
wire.bind(("eth0", 0))
start = time.monotonic()
for number in range(4800):
    time.sleep(max(start + number / 600 - time.monotonic(), 0))
    udp.sendto(bytes(1400), ("255.255.255.255", 9))
    udp.sendto(bytes(1400), ("239.1.1.1", 9))
    wire.send(bytes.fromhex("ffffffffffff 02000a000001 88b5") + bytes(46))
"""


@pytest.fixture(scope="module")
def lab(lab_server):
    with Lab.start(FABRIC, server=lab_server) as started:
        yield started


@pytest.fixture(scope="module", params=["both", "shapers", "meters"])
def each_lab(request, lab_server):
    """Only the first has drop precedence."""
    if request.param == "both":
        yield request.getfixturevalue("lab")
        return
    plain = FABRIC.replace("mtu:", "queues: {drop_precedence: false}\n  mtu:")
    with Lab.start(plain, server=lab_server, enforce=request.param) as started:
        yield started


def shell(lab, vm, script):
    done = lab.run(vm, "sh", "-ec", script)
    assert done.returncode == 0, done.stderr
    return done.stdout


@contextmanager
def running(lab, vm, *words):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(lab.command(vm, ["timeout", "60", *words]), **pipes) as program:
        try:
            yield program
        finally:
            program.terminate()


def answered(lab, vm, *words):
    return lab.run(vm, "ping", "-c3", "-i0.05", "-W1", *words).stdout.count("bytes from")


def received_bytes(lab, vm):
    """In underlay frames."""
    counts = shell(lab, vm, "cd /sys/class/net/eth0/statistics; cat rx_bytes rx_packets").split()
    return int(counts[0]) + TUNNEL_BYTES * int(counts[1])


def mac_of(lab, vm):
    return shell(lab, vm, "cat /sys/class/net/eth0/address").strip()


def mac_known(lab, vm, address):
    [neighbour] = json.loads(shell(lab, vm, f"ip -j neigh show {address}"))
    return neighbour["lladdr"]


def link_local(lab, vm):
    [device] = json.loads(shell(lab, vm, "ip -j -6 address show dev eth0"))
    return next(each["local"] for each in device["addr_info"] if each["scope"] == "link")


def test_a_vm_gets_an_address_from_its_own_tenants_dhcp_server(lab, tmp_path):
    script = tmp_path / "configure"
    script.write_text('#!/bin/sh\n[ "$1" != bound ] || ip address add "$ip/32" dev "$interface"\n')
    script.chmod(0o755)
    dnsmasq = "dnsmasq --no-daemon --conf-file=/dev/null --port=0 --leasefile-ro --no-ping"
    ask = "busybox", "udhcpc", "-i", "eth0", "-fnq", "-T1", "-s", str(script)
    with running(lab, "server", *dnsmasq.split(), "--dhcp-range=10.0.0.100,10.0.0.101") as server:
        assert any("IP range" in line for line in server.stdout)
        assert lab.run("twin-2", *ask, "-t1").returncode == 1
        assert lab.run("client", *ask, "-t5").returncode == 0
    [leased] = (word for word in shell(lab, "client", "ip -br address").split() if "/32" in word)
    assert answered(lab, "spare", leased.removesuffix("/32")) == 3
    assert mac_known(lab, "spare", leased) == mac_of(lab, "client")


def test_ipv6_finds_its_neighbours_and_jumbo_pings_pass_whole(lab):
    for number, vm in enumerate(OFFICE[:2], 1):
        shell(lab, vm, f"ip address add fd00::{number}/64 dev eth0 nodad")
    for address in ("10.0.0.2", "fd00::2"):
        assert answered(lab, "server", "-Mdo", "-s8900", address) == 3


def test_multicast_reaches_each_vm_of_the_tenant_once_and_no_other(lab):
    before = [received_bytes(lab, vm) for vm in ("twin-1", "twin-2", "gold-2")]
    ping = lab.run("server", "ping", "-nL", "-c2", "-i0.5", "-W1", "-s4000", "ff02::1%eth0")
    first = [line.split()[3] for line in ping.stdout.splitlines() if "icmp_seq=1 " in line]
    assert sorted(first) == sorted(f"{link_local(lab, vm)}%eth0:" for vm in OFFICE[1:])
    after = [received_bytes(lab, vm) for vm in ("twin-1", "twin-2", "gold-2")]
    assert all(new - old < 4000 for new, old in zip(after, before, strict=True))


@pytest.mark.parametrize("address", ["10.0.0.50", "10.0.0.3"], ids=["its own", "the file's"])
def test_a_floating_address_follows_a_gratuitous_arp(lab, address):
    """The file gives 10.0.0.3 to `spare`, and in another tenant to `twin-1`."""
    if address != "10.0.0.3":
        shell(lab, "spare", f"ip address add {address}/8 dev eth0 noprefixroute")
    assert answered(lab, "server", address) == answered(lab, "twin-2", "10.0.0.3") == 3
    assert mac_known(lab, "server", address) == mac_of(lab, "spare")

    shell(lab, "spare", f"ip address del {address}/8 dev eth0")
    shell(lab, "client", f"ip address add {address}/32 dev eth0")
    with running(lab, "client", "busybox", "arping", "-U", "-I", "eth0", "-c1", address):
        until(lambda: mac_known(lab, "server", address) == mac_of(lab, "client"), "the news", 3)
    shell(lab, "router", "ip neigh flush all")
    assert answered(lab, "server", address) == answered(lab, "router", address) == 3
    assert mac_known(lab, "twin-2", "10.0.0.3") == mac_of(lab, "twin-1")

    shell(lab, "client", f"ip address del {address}/32 dev eth0")
    if address == "10.0.0.3":
        shell(lab, "spare", f"ip address add {address}/8 dev eth0 noprefixroute")
        shell(lab, "spare", "ip route replace default dev eth0; ip neigh flush all")
    for vm in ("server", "router"):
        shell(lab, vm, "ip neigh flush all")


def test_a_gateway_vm_routes_for_its_tenant(lab):
    with running(lab, "router", "unshare", "--net", "sh", "-c", "echo $$; exec sleep 60") as far:
        pid = int(far.stdout.readline())
        setup = f"""
            ip link add outside up type veth peer name eth0 netns {pid}
            ip address add 198.51.100.1/24 dev outside
            sysctl -q net.ipv4.ip_forward=1
            nsenter -n -t {pid} ip address add 198.51.100.2/24 dev eth0
            nsenter -n -t {pid} ip link set eth0 up
            nsenter -n -t {pid} ip route add default via 198.51.100.1
        """
        shell(lab, "router", setup)
        for vm in ("server", "twin-1"):
            shell(lab, vm, "ip route add 198.51.100.0/24 via 10.0.0.4 dev eth0 onlink")
        assert answered(lab, "server", "198.51.100.2") == 3
        assert answered(lab, "twin-1", "-W0.2", "198.51.100.2") == 0


def test_a_router_behind_the_gateways_port_is_a_pair_with_each_vm(each_lab):
    lab = each_lab
    shell(lab, "router", "ip link set eth0 address 00:00:5e:00:01:01")  # a VRRP router's
    shell(lab, "client", "ip neigh flush all")

    def counted_mbps(src, dst):
        return pair_status(lab, src, dst).get("throughput_mbps", 0)

    with Traffic(lab) as traffic:
        pairs = ("client", "router"), ("router", "client")
        for transfer in [traffic.tcp(*pair, mbps=2 * OFFICE_MIN_MBPS) for pair in pairs]:
            until_rate(transfer, 1.5 * OFFICE_MIN_MBPS)
        until(lambda: all(counted_mbps(*pair) > OFFICE_MIN_MBPS for pair in pairs), "both pairs")
    assert mac_known(lab, "client", "10.0.0.4") == "00:00:5e:00:01:01"


def test_a_broadcast_flood_takes_nobodys_minimum(each_lab):
    """All three copies cross the link that gold needs."""
    lab = each_lab
    with Traffic(lab) as traffic:
        gold = traffic.tcp("gold-1", "gold-2")
        until_rate(gold, GOLD_MIN_MBPS)
        idle = received_bytes(lab, "spare")
        with running(lab, "server", sys.executable, "-c", FLOOD):
            until(lambda: received_bytes(lab, "spare") > idle + 4000, "the flood")
            time.sleep(1)  # for the buckets to empty
            since_s, before = time.monotonic(), received_bytes(lab, "spare")
            gold_mbps = gold.mbps(since_s, since_s + 2)
            copy_mbit = 8e-6 * (received_bytes(lab, "spare") - before)
            copies_mbps = 3 * copy_mbit / (time.monotonic() - since_s)
    assert gold_mbps >= 0.9 * GOLD_MIN_MBPS
    if lab.status()["drop_precedence"]:
        assert copies_mbps >= 0.25 * OFFICE_MIN_MBPS  # they borrow, but have no grant
    else:
        assert 0.01 * OFFICE_MIN_MBPS <= copies_mbps <= 0.06 * OFFICE_MIN_MBPS
