"""One host of a tenant that is on 1,000, in Open vSwitch's own datapath between dummy ports."""

import json
import os
import socket
import struct
import subprocess
from collections import Counter
from ipaddress import IPv4Address
from types import SimpleNamespace

import pytest

from fairhose.controller.devices.entries import EntryChange, Meter
from fairhose.controller.devices.pipeline import BROADCAST, HostPrograms, Layout
from fairhose.controller.ryu import messages
from fairhose.controller.ryu.framework import ofp, parser
from fairhose.fabric.files import parse_fabric
from fairhose.fabric.wiring import TUNNEL, format_mac
from fairhose.proto.agent import pair_id
from tests.lab.waiting import until

HOSTS = [f"h{n}" for n in range(1000)]
FRAME_BYTES = 100
METER = Meter(10_000, kbps=1, burst_kbit=2)  # room for two frames, and not for a third
DATAPATH = SimpleNamespace(ofproto=ofp, ofproto_parser=parser)


class DummySwitch:
    """Its ports lead to capture files."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = os.environ | {f"OVS_{k}DIR": str(folder) for k in ("RUN", "DB", "LOG")}

    def run(self, *words):
        subprocess.run(words, env=self.environment, check=True, capture_output=True, timeout=30)

    def start(self, *words):
        command = ["setpriv", "--pdeathsig", "TERM", *words, "-vconsole:off", "-vsyslog:off"]
        return subprocess.Popen(command, env=self.environment)

    def add_port(self, bridge, name, number, *settings):
        settings = settings or ("type=dummy", f"options:tx_pcap={self.folder / name}.pcap")
        add = "add-port", bridge, name, "--", "set", "Interface", name, f"ofport_request={number}"
        self.run("ovs-vsctl", *add, *settings)

    def control(self, commands):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(self.folder / "switch.ctl"))
            for method, *params in commands:
                connection.send(json.dumps({"id": 0, "method": method, "params": params}).encode())
                assert not json.loads(connection.recv(65536))["error"]

    def exchange(self, requests):
        """The bodies of the replies to each request."""
        requests = [parser.OFPHello(DATAPATH), *requests, parser.OFPBarrierRequest(DATAPATH)]
        bodies = [[] for _ in requests]
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as replies:
            connection.connect(str(self.folder / "br-int.mgmt"))
            for xid, request in enumerate(requests):
                connection.sendall(messages.encoded(DATAPATH, request, xid))
            while True:
                version, kind, length, xid = struct.unpack("!BBHI", header := replies.read(8))
                wire = header + replies.read(length - 8)
                reply = parser.msg_parser(DATAPATH, version, kind, length, xid, wire)
                assert kind != ofp.OFPT_ERROR, messages.error_text(reply)
                if kind == ofp.OFPT_BARRIER_REPLY:
                    return bodies[1:-1]
                if kind == ofp.OFPT_MULTIPART_REPLY:
                    bodies[xid] += reply.body

    def sent(self, port):
        data, at, frames = (self.folder / f"{port}.pcap").read_bytes(), 24, []
        while at + 16 <= len(data):
            length = struct.unpack_from("I", data, at + 8)[0]
            frames.append(data[at + 16 : at + 16 + length])
            at += 16 + length
        return frames


@pytest.fixture
def switch(tmp_path):
    dummy = DummySwitch(tmp_path)
    dummy.run("ovsdb-tool", "create")
    alone = "--enable-dummy", "--disable-system", "--disable-system-route"
    daemons = [dummy.start("ovsdb-server", f"--remote=punix:{tmp_path}/db.sock")]
    try:
        until((tmp_path / "db.sock").exists, "the database")
        daemons.append(dummy.start("ovs-vswitchd", *alone, f"--unixctl={tmp_path}/switch.ctl"))
        for bridge, mode in ("br-int", "secure"), ("br-phy", "standalone"):
            settings = "datapath_type=dummy", f"fail_mode={mode}", "protocols=OpenFlow13"
            dummy.run("ovs-vsctl", "add-br", bridge, "--", "set", "Bridge", bridge, *settings)
        yield dummy
    finally:
        for daemon in daemons:
            daemon.terminate()
            daemon.wait()


def test_every_host_gets_one_copy_for_one_charge_and_the_switch_reads_back_as_written(switch):
    leaves = {f"l{n}": HOSTS[n::25] for n in range(25)}
    links = {"spines": ["s"], "spine_link": "100Gbps", "host_link": "25Gbps", "leaves": leaves}
    vms = {"sender": "h0", "neighbour": "h0"} | {f"on-{host}": host for host in HOSTS[1:]}
    fabric = parse_fabric(json.dumps({"fabric": links, "tenants": {"large": {"vms": vms}}}))
    wiring, layout = fabric.wiring, Layout()
    ports, own = wiring.ports["h0"], wiring.underlay["h0"]
    others = [wiring.underlay[host] for host in HOSTS[1:]]
    for vm in ("sender", "neighbour"):
        switch.add_port("br-int", vm, ports[vm])
    tunnel = "type=vxlan", "options:remote_ip=flow", "options:key=flow"
    switch.add_port("br-int", "vxlan", ports[TUNNEL], *tunnel)
    switch.add_port("br-phy", "wire", 1)
    switch.control(
        [
            ("netdev-dummy/ip4addr", "br-phy", f"{own}/12"),
            ("ovs/route/add", f"{own}/12", "br-phy"),
            *(("tnl/neigh/set", "br-phy", str(ip), format_mac(6 << 40 | int(ip))) for ip in others),
        ]
    )

    program = HostPrograms(fabric, layout).program(fabric.host_index["h0"])
    limit = layout.limit_flow(pair_id(ports["sender"], BROADCAST), METER.id)
    entries = *program.groups, *program.flows.values(), METER, limit
    switch.exchange(EntryChange("add", entry) for entry in entries)
    assert len(program.flows) < len(vms) + 30
    dump = messages.dump_from(*switch.exchange(messages.dump_requests(DATAPATH)))
    assert sorted(dump.groups) == sorted(program.groups)
    held = {found.cookie: found.slot for found in dump.flows if not layout.pair_in(found)}
    assert held == {cookie: wanted.slot for cookie, wanted in program.flows.items()}

    frame = (b"\xff" * 6 + wiring.vms[0].mac.to_bytes(6) + b"\x88\xb5").ljust(FRAME_BYTES, b"x")
    switch.control([("netdev-dummy/receive", "sender", *[frame.hex()] * 3)])
    until(lambda: len(switch.sent("wire")) >= 2 * len(others), "a copy for every host")
    copies = switch.sent("wire")
    assert Counter(IPv4Address(copy[30:34]) for copy in copies) == dict.fromkeys(others, 2)
    assert {copy[46:] for copy in copies} == {(fabric.tenants[0].vni << 8).to_bytes(4) + frame}
    assert (switch.sent("neighbour"), switch.sent("sender")) == ([frame] * 2, [])
