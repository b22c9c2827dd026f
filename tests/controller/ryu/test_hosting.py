"""A real controller process, and switches that the test plays over a socket."""

import json
import os
import resource
import socket
import struct
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from fairhose.controller.api.remote import Remote
from fairhose.controller.ryu.framework import ofp
from fairhose.fabric.files import parse_fabric
from fairhose.proto.addresses import control_socket
from tests.lab.waiting import until

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]
RYU_PYTHON = ROOT / ".venv-ryu/bin/python"
TEXT = """
fabric: {spines: [s1, s2], spine_link: 20Mbps, host_link: 50Mbps, leaves: {l1: [h1], l2: [h2]}}
tenants: {gold: {min: 1Mbps, vms: {g1: h1, g2: h2}}}
"""
WIRING = parse_fabric(TEXT).wiring
INTERVAL_S = 0.2
HEADER = struct.Struct("!BBHI")


class PlayedSwitch:
    """It accepts every change, and holds nothing. All its ports begin in one state."""

    def __init__(self, address, name, state=ofp.OFPPS_LIVE):
        self.name, self.states = name, dict.fromkeys(WIRING.ports[name], state)
        self.echoes = 0
        self.awake = threading.Event()
        self.awake.set()
        self.socket = socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)
        self.socket.connect(address)
        self._send(ofp.OFPT_HELLO, 0)
        threading.Thread(target=self._answer, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.awake.set()
        self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()

    def set_port(self, peer, state):
        self.states[peer] = state
        self._send(
            ofp.OFPT_PORT_STATUS, 0, struct.pack("!B7x", ofp.OFPPR_MODIFY) + self._port(peer)
        )

    def _port(self, peer):
        return struct.pack("!I32xI24x", WIRING.ports[self.name][peer], self.states[peer])

    def _send(self, kind, xid, body=b""):
        self.socket.sendall(HEADER.pack(ofp.OFP_VERSION, kind, 8 + len(body), xid) + body)

    def _answer(self):
        with suppress(OSError), self.socket.makefile("rb") as stream:
            while header := stream.read(8):
                _, kind, length, xid = HEADER.unpack(header)
                body = stream.read(length - 8)
                self.awake.wait()
                if kind == ofp.OFPT_FEATURES_REQUEST:
                    self._send(kind + 1, xid, struct.pack("!Q16x", WIRING.dpid[self.name]))
                elif kind == ofp.OFPT_MULTIPART_REQUEST:
                    ports = self.states if body[1] == ofp.OFPMP_PORT_DESC else ()
                    self._send(kind + 1, xid, body[:8] + b"".join(map(self._port, ports)))
                elif kind in (ofp.OFPT_BARRIER_REQUEST, ofp.OFPT_ECHO_REQUEST):
                    self.echoes += kind == ofp.OFPT_ECHO_REQUEST
                    self._send(kind + 1, xid)


class Running:
    def __init__(self, folder, process, address):
        self.folder, self.process, self.address = folder, process, address

    def status(self):
        with Remote(control_socket(self.folder)) as remote:
            return remote.status()

    def fault(self, name):
        return next(each["fault"] for each in self.status()["devices"] if each["name"] == name)

    def down(self):
        return [link["link"] for link in self.status()["links"]]

    def connect(self, name, **options):
        switch = PlayedSwitch(self.address, name, **options)
        until(lambda: self.fault(name) is None, f"{name} to be programmed")
        return switch

    def count(self, what):
        return len(os.listdir(f"/proc/{self.process.pid}/{what}"))

    def events(self):
        return [
            json.loads(line)["event"] for line in (self.folder / "log").read_text().splitlines()
        ]


@contextmanager
def started(folder, command, address):
    (folder / "fabric.yaml").write_text(TEXT)
    with (folder / "log").open("w") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            until(lambda: "controller started" in (folder / "log").read_text(), "its start", 300)
            yield Running(folder, process, address)
        finally:
            process.kill()


def options(folder, interval_s):
    return ["--enforce=none", f"--interval={interval_s}", f"--server=unix:{folder}/none"]


def by_itself(folder, interval_s):
    words = ["controller", folder / "fabric.yaml", "--run-dir", folder]
    command = [sys.executable, "-m", "fairhose", *words, *options(folder, interval_s)]
    return started(folder, command, str(folder / "openflow.sock"))


def behind_ryu(folder, interval_s):
    if not RYU_PYTHON.exists() or subprocess.run([RYU_PYTHON, "-c", "import ryu"]).returncode:
        pytest.skip("needs the environment with Ryu that `make test` builds, with Python 3.11")
    with socket.create_server(("127.0.0.1", 0)) as free:
        host, port = free.getsockname()
    (folder / "ryu.conf").write_text(
        f"[DEFAULT]\nofp_listen_host = {host}\nofp_tcp_listen_port = {port}\n"
        f"[fairhose]\nfabric = {folder}/fabric.yaml\nrun_dir = {folder}\n"
        f"options = {' '.join(options(folder, interval_s))}\n"
    )
    manager = [RYU_PYTHON, ROOT / "examples/ryu/manager.py", "--config-file", folder / "ryu.conf"]
    return started(folder, [*manager, "fairhose.controller.ryu.plugin"], (host, port))


@pytest.fixture(scope="module", params=[by_itself, behind_ryu])
def controller(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("run"), INTERVAL_S) as running:
        yield running


@pytest.fixture(scope="module")
def quiet_controller(tmp_path_factory):
    """Within a test, it sends nothing unasked."""
    with by_itself(tmp_path_factory.mktemp("run"), 60) as running:
        yield running


def test_a_closed_connection_is_reported_without_a_send_and_leaves_no_thread(quiet_controller):
    def come_and_go():
        with quiet_controller.connect("s1"):
            pass
        until(lambda: quiet_controller.fault("s1") == "not connected", "the report", 10)

    come_and_go()
    before = quiet_controller.count("task")
    for _ in range(15):
        come_and_go()
    # gRPC's pool of eight threads may still grow.
    until(lambda: quiet_controller.count("task") <= before + 8, "the threads to end")


def test_the_listener_outlives_a_lack_of_descriptors(quiet_controller):
    pid, failed = quiet_controller.process.pid, "cannot accept a switch; trying again"
    usual = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, usual[1]))
    try:
        # An `accept` that already waits has its descriptor, so it takes two to fail one.
        switches = [PlayedSwitch(quiet_controller.address, name) for name in ("s2", "l2")]
        until(lambda: failed in quiet_controller.events(), "a failure to accept")
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)
    with switches[0], switches[1]:
        until(lambda: quiet_controller.fault("l2") is None, "the switch to be programmed")


def test_a_silent_switch_is_faulty_until_it_answers_and_keeps_its_links(controller):
    with controller.connect("s1") as spine:
        until(lambda: spine.echoes >= 2, "echo requests")
        spine.awake.clear()
        until(lambda: controller.fault("s1") == "does not answer", "the fault")
        assert controller.down() == []
        spine.awake.set()
        until(lambda: controller.fault("s1") is None, "its recovery")
    until(lambda: controller.fault("s1") == "not connected", "the end of its connection")


@pytest.mark.parametrize(
    ("working", "failed"),
    [(ofp.OFPPS_LIVE, 0), (0, ofp.OFPPS_LINK_DOWN)],
    ids=["no longer live", "a switch that never says live"],
)
def test_a_failed_port_is_found_when_reported_and_when_read(controller, working, failed):
    with controller.connect("l1", state=working) as leaf:
        until(lambda: controller.down() == [], "every link to be up")
        leaf.set_port("s1", failed)
        until(lambda: controller.down() == [["l1", "s1"]], "the failure")
        leaf.states["s2"] = failed  # only an audit can find this one
        until(lambda: len(controller.down()) == 2, "the second failure")
        for spine in ("s1", "s2"):
            leaf.set_port(spine, working)
        with controller.connect("s1"), controller.connect("s2"):
            until(lambda: controller.down() == [], "the repair")
