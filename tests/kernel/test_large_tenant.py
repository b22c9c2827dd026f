"""A broadcast to 1,000 hosts, whose actions would not fit one flow of the kernel's datapath."""

import subprocess
import sys

import pytest

from tests.lab.loop.large_tenant import LargeHost

NAMESPACE = "large-tenant"
UNDERLAY = """
sysctl -qe net.ipv6.conf.default.disable_ipv6=1
ip link add wire up type dummy
ip link add sender up type veth peer name eth0
ip link set eth0 up
ip address add {address}/32 dev wire
ip route add default dev wire
"""

# Sends a frame three times, and prints what leaves by the underlay until it has been quiet.
EXCHANGE = """
import socket, sys
vm, wire = (socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3)) for _ in range(2))
wire.setsockopt(socket.SOL_SOCKET, 33, 2**25)  # SO_RCVBUFFORCE
vm.bind(("eth0", 3))
wire.bind(("wire", 3))
for _ in range(3):
    vm.send(bytes.fromhex(sys.argv[1]))
wire.settimeout(60)
try:
    while True:
        print(wire.recv(2000).hex())
        wire.settimeout(3)
except TimeoutError:
    pass
"""


@pytest.fixture
def host(tmp_path):
    subprocess.run(["modprobe", "openvswitch"], check=True)
    subprocess.run(["ip", "netns", "add", NAMESPACE], check=True)
    try:
        with LargeHost(tmp_path, enter=("ip", "netns", "exec", NAMESPACE)) as host:
            host.run("sh", "-ec", UNDERLAY.format(address=host.address))
            host.start("system")
            host.add_port("br-int", "sender", host.ports["sender"])
            yield host
    finally:
        subprocess.run(["ip", "netns", "delete", NAMESPACE], check=True)


def test_every_host_gets_one_copy_for_one_charge(host):
    host.install()
    printed = host.run(sys.executable, "-c", EXCHANGE, host.frame.hex())
    host.assert_each_host_has_two([bytes.fromhex(line) for line in printed.split()])
