"""The agent and a real Open vSwitch database: which devices it puts at which ports."""

import subprocess

import pytest

from fairhose.benchmarks.host.machines import Machines
from fairhose.errors import UnavailableError
from tests.lab.waiting import until

FABRIC = """
fabric: {spines: [s], spine_link: 1Gbps, host_link: 1Gbps, leaves: {l: [a]}}
switches: {a: {dpid: 0x2a}}
tenants:
  t: {vms: {named: {host: a, port: 1, device: tap1}, found: {host: a, port: 2}}}
"""


class Host:
    """No switch runs, so either datapath can be named, and a port has the number it asks for."""

    def __init__(self, machines, datapath):
        self.machines, self.namespace = machines, machines.namespaces["a"]
        self.vsctl("init")
        self.vsctl(f'add-br br -- set Bridge br datapath_type={datapath} datapath_id="{42:016x}"')

    def vsctl(self, line):
        command = ["ovs-vsctl", f"--db=unix:{self.machines.folder}/db.sock", "--no-wait", "--retry"]
        return subprocess.check_output([*command, *line.split()], text=True, timeout=30)

    def ports(self):
        listing = self.vsctl(
            "--format=csv --data=bare --columns=name,ofport_request list Interface"
        )
        rows = (line.split(",") for line in listing.splitlines()[1:])
        return {name: int(number or 0) for name, number in rows if name != "br"}

    def is_shaped(self, device):
        return "from_vm" in self.namespace.run("tc", f"filter show dev {device} ingress")

    def stop_agent(self):
        self.machines.processes["a"].terminate()
        self.machines.processes["a"].wait()


@pytest.fixture(params=["system", "netdev"])
def host(request):
    with Machines(FABRIC) as machines:
        folder = machines.folder
        subprocess.run(["ovsdb-tool", "create", folder / "conf.db"], check=True)
        server = ["ovsdb-server", folder / "conf.db", f"--remote=punix:{folder}/db.sock"]
        with subprocess.Popen([*server, f"--unixctl={folder}/ctl"]) as database:
            try:
                built = Host(machines, request.param)
                built.relayed, built.database = request.param == "netdev", database
                yield built
            finally:
                database.terminate()


def test_devices_are_attached_as_they_come_and_cleaned_up_as_they_go(host):
    one, two = ("fairhose1p", "fairhose2p") if host.relayed else ("tap1", "vnet7")
    host.vsctl("add-port br eth9 -- set Interface eth9 ofport_request=9")
    host.machines.start_agent("a")
    host.namespace.run("ip", "tuntap add tap1 mode tap")
    until(lambda: host.ports() == {"eth9": 9, one: 1}, "the named device's port")
    host.vsctl("add-port br vnet7 -- set Interface vnet7 ofport_request=2")
    host.namespace.run("ip", "tuntap add vnet7 mode tap")
    attached = {"eth9": 9, one: 1, two: 2}
    until(lambda: host.is_shaped("vnet7") and host.ports() == attached, "the other's shaper")

    host.stop_agent()
    host.namespace.run("ip", "link del tap1")
    host.machines.start_agent("a")
    assert host.ports() == {"eth9": 9, two: 2}
    assert "fairhose1" not in host.namespace.run("ip", "link show")
    assert host.is_shaped("vnet7")

    # As libvirt does it: under any number, and with a qdisc of its own.
    host.stop_agent()
    host.namespace.run("ip", "tuntap add tap1 mode tap")
    host.namespace.run("tc", "qdisc add dev tap1 ingress")
    host.vsctl("add-port br tap1")
    host.machines.start_agent("a")
    assert (host.ports(), host.is_shaped("tap1")) == (attached, True)
    with pytest.raises(UnavailableError):  # what Open vSwitch tries whenever it starts
        host.namespace.run("tc", "qdisc del dev tap1 ingress")

    host.stop_agent()
    with host.namespace.entered():
        subprocess.run([*host.machines.agent_command("a"), "--clear"], check=True)
    assert host.ports() == {"eth9": 9, "tap1": 1, "vnet7": 2}
    assert "fairhose" not in host.namespace.run("ip", "link show") + host.vsctl("list Interface")
    assert "clsact" not in host.namespace.run("tc", "qdisc show")


def test_a_port_that_another_device_holds_is_a_fault_and_a_dead_database_is_none(host):
    host.namespace.run("ip", "tuntap add tap1 mode tap", "tuntap add other mode tap")
    host.vsctl("add-port br other -- set Interface other ofport_request=1")
    host.machines.start_agent("a")
    refused = host.machines.set_limits("a", {}).refused
    assert refused == ["cannot attach tap1: other has its port, 1"]
    host.vsctl("set Interface other ofport_request=2")
    until(lambda: not host.machines.set_limits("a", {}).refused, "the fault to end")
    until(lambda: sorted(host.ports().values()) == [1, 2] and host.is_shaped("other"), "both")

    before = host.namespace.run("ip", "link show")
    host.database.terminate()
    host.stop_agent()
    host.machines.start_agent("a")
    assert host.namespace.run("ip", "link show") == before
    assert host.is_shaped("other")
    assert host.machines.set_limits("a", {}).refused == []
