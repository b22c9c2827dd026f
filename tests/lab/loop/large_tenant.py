"""One host of a tenant that is on 1,000, in an Open vSwitch of its own."""

import json
import os
import socket
import struct
import subprocess
from collections import Counter
from contextlib import ExitStack
from ipaddress import IPv4Address
from types import SimpleNamespace

from fairhose.controller.devices.entries import EntryChange, Meter
from fairhose.controller.devices.pipeline import BROADCAST, HostPrograms, Layout
from fairhose.controller.ryu import messages
from fairhose.controller.ryu.framework import ofp, parser
from fairhose.fabric.files import parse_fabric
from fairhose.fabric.wiring import TUNNEL
from fairhose.proto.agent import pair_id
from tests.lab.waiting import until

HOSTS = [f"h{n}" for n in range(1000)]
METER = Meter(10_000, kbps=1, burst_kbit=23)  # room for two frames, and after 10 s for a third
DATAPATH = SimpleNamespace(ofproto=ofp, ofproto_parser=parser)


class LargeHost(ExitStack):
    """`enter` comes before the words of each program, and `options` go to the switch's daemon."""

    def __init__(self, folder, enter=(), options=()):
        super().__init__()
        self.folder, self.enter, self.options = folder, enter, options
        self.environment = os.environ | {f"OVS_{k}DIR": str(folder) for k in ("RUN", "DB", "LOG")}
        leaves = {f"l{n}": HOSTS[n::25] for n in range(25)}
        links = {"spines": ["s"], "spine_link": "100Gbps", "host_link": "25Gbps", "leaves": leaves}
        vms = {"sender": "h0", "neighbour": "h0"} | {f"on-{host}": host for host in HOSTS[1:]}
        self.fabric = parse_fabric(json.dumps({"fabric": links, "tenants": {"t": {"vms": vms}}}))
        wiring = self.fabric.wiring
        self.ports = wiring.ports["h0"]
        self.address, *self.others = (wiring.underlay[host] for host in HOSTS)
        self.frame = (b"\xff" * 6 + wiring.vms[0].mac.to_bytes(6) + b"\x88\xb5").ljust(1400, b"x")

    def start(self, datapath):
        self.run("ovsdb-tool", "create")
        self._start("ovsdb-server", f"--remote=punix:{self.folder}/db.sock")
        until((self.folder / "db.sock").exists, "the database")
        self._start("ovs-vswitchd", *self.options, f"--unixctl={self.folder}/switch.ctl")
        settings = f"datapath_type={datapath}", "fail_mode=secure", "protocols=OpenFlow13"
        self.run("ovs-vsctl", "add-br", "br-int", "--", "set", "Bridge", "br-int", *settings)
        tunnel = "type=vxlan", "options:remote_ip=flow", "options:key=flow"
        self.add_port("br-int", "vxlan", self.ports[TUNNEL], *tunnel)

    def run(self, *words):
        command = [*self.enter, *words]
        return subprocess.check_output(command, env=self.environment, text=True, timeout=120)

    def add_port(self, bridge, name, number, *settings):
        add = "add-port", bridge, name, "--", "set", "Interface", name, f"ofport_request={number}"
        self.run("ovs-vsctl", *add, *settings)

    def install(self):
        """Gives the switch its program and the sender's meter, and returns the program."""
        program = HostPrograms(self.fabric, Layout()).program(self.fabric.host_index["h0"])
        limit = Layout().limit_flow(pair_id(self.ports["sender"], BROADCAST), METER.id)
        entries = *program.groups, *program.flows.values(), METER, limit
        self._exchange(EntryChange("add", entry) for entry in entries)
        return program

    def dump(self):
        return messages.dump_from(*self._exchange(messages.dump_requests(DATAPATH)))

    def assert_each_host_has_two(self, copies):
        assert Counter(IPv4Address(c[30:34]) for c in copies) == dict.fromkeys(self.others, 2)
        vni = self.fabric.tenants[0].vni
        assert {copy[46:] for copy in copies} == {(vni << 8).to_bytes(4) + self.frame}

    def _start(self, *words):
        command = [*self.enter, "setpriv", "--pdeathsig", "TERM", *words, "-vsyslog:off"]
        daemon = subprocess.Popen([*command, "-vconsole:err"], env=self.environment)
        self.enter_context(daemon)
        self.callback(daemon.terminate)

    def _exchange(self, requests):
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
