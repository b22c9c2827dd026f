"""A broadcast to 1,000 hosts, in Open vSwitch's own datapath between dummy ports."""

import json
import socket
import struct

import pytest

from fairhose.controller.devices.pipeline import Layout
from fairhose.fabric.wiring import format_mac
from tests.lab.loop.large_tenant import LargeHost
from tests.lab.waiting import until


@pytest.fixture
def host(tmp_path):
    """Its ports lead to capture files."""
    alone = "--enable-dummy", "--disable-system", "--disable-system-route"
    dummy = "datapath_type=dummy"
    with LargeHost(tmp_path, options=alone) as host:
        host.start("dummy")
        host.run("ovs-vsctl", "add-br", "br-phy", "--", "set", "Bridge", "br-phy", dummy)
        for bridge, name in ("br-int", "sender"), ("br-int", "neighbour"), ("br-phy", "wire"):
            capture = f"options:tx_pcap={tmp_path / name}.pcap"
            host.add_port(bridge, name, host.ports.get(name, 1), "type=dummy", capture)
        control(host, "netdev-dummy/ip4addr", "br-phy", f"{host.address}/12")
        control(host, "ovs/route/add", f"{host.address}/12", "br-phy")
        for other in host.others:
            control(host, "tnl/neigh/set", "br-phy", str(other), format_mac(6 << 40 | int(other)))
        yield host


def control(host, method, *params):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(host.folder / "switch.ctl"))
        connection.sendall(json.dumps({"id": 0, "method": method, "params": params}).encode())
        assert not json.loads(connection.recv(65536))["error"]


def sent(host, port):
    data, at, frames = (host.folder / f"{port}.pcap").read_bytes(), 24, []
    while at + 16 <= len(data):
        start, (length,) = at + 16, struct.unpack_from("I", data, at + 8)
        at = start + length
        frames += [data[start:at]] * (at <= len(data))
    return frames


def test_every_host_gets_one_copy_for_one_charge_and_the_switch_reads_back_as_written(host):
    program, dump = host.install(), host.dump()
    assert len(program.flows) < len(host.fabric.vms) + 30
    assert sorted(dump.groups) == sorted(program.groups)
    held = {found.cookie: found.slot for found in dump.flows if not Layout().pair_in(found)}
    assert held == {cookie: wanted.slot for cookie, wanted in program.flows.items()}

    control(host, "netdev-dummy/receive", "sender", *[host.frame.hex()] * 3)
    until(lambda: len(sent(host, "wire")) >= 2 * len(host.others), "a copy for every host")
    host.assert_each_host_has_two(sent(host, "wire"))
    assert (sent(host, "neighbour"), sent(host, "sender")) == ([host.frame] * 2, [])
