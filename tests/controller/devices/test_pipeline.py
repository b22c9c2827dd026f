"""Frames walked through the hosts' flow tables, as Open vSwitch runs them."""

import json
from dataclasses import dataclass, field
from ipaddress import IPv4Address

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fairhose.controller.devices import replication
from fairhose.controller.devices.entries import EntryChange, Meter
from fairhose.controller.devices.meters import LimitTable
from fairhose.controller.devices.mirror import Mirror
from fairhose.controller.devices.pipeline import BROADCAST, HostPrograms, Layout
from fairhose.fabric.files import parse_fabric
from fairhose.fabric.wiring import TUNNEL, format_mac
from fairhose.proto.agent import UNLISTED, pair_id
from fairhose.simulator.devices.switch import SimulatedSwitch

HOSTS = [f"h{n}" for n in range(7)]
NEXT_TABLE = 10
EVERYONE, ALL_NODES, ROUTER = 2**48 - 1, 0x3333_0000_0001, 0x0000_5E00_0101
SEEDED = settings(
    derandomize=True, max_examples=25, deadline=None, suppress_health_check=list(HealthCheck)
)

# Of each tenant: the hosts of its VMs, and whether the first of them is its gateway.
PLACEMENTS = st.lists(
    st.tuples(st.lists(st.sampled_from(HOSTS), min_size=1, max_size=7), st.booleans()),
    min_size=2,
    max_size=3,
)


@pytest.fixture(autouse=True, params=[256, 2], ids=["one flow", "in parts"])
def _most_tunnels(request, monkeypatch):
    monkeypatch.setattr(replication, "MOST_TUNNELS", request.param)


def fabric_of(placement):
    """The n-th VMs of all tenants have the same address and MAC."""
    tenants = {
        f"t{t}": {
            "vms": {
                f"t{t}-{n}": {"host": h, "address": f"10.0.0.{n + 1}"} for n, h in enumerate(on)
            }
        }
        | ({"gateway": f"t{t}-0"} if gateway else {})
        for t, (on, gateway) in enumerate(placement)
    }
    links = {"spines": ["s"], "spine_link": "1Gbps", "host_link": "1Gbps", "leaves": {"l": HOSTS}}
    return parse_fabric(json.dumps({"fabric": links, "tenants": tenants}))


@dataclass
class Trace:
    received: list = field(default_factory=list)  # VMs, once for each copy
    tunnels: int = 0
    meters: list = field(default_factory=list)  # each is named after its pair's id
    notices: list = field(default_factory=list)
    handed_on: list = field(default_factory=list)  # the frames that reached the next table


class Dropped(Exception):
    pass


class Network:
    def __init__(self, fabric, layout):
        self.layout = layout
        self.switches = {host: SimulatedSwitch([], lambda: 0.0) for host in HOSTS}
        self.mirrors = {host: Mirror(host, LimitTable(layout, True), list) for host in HOSTS}
        self.install(fabric)
        for vm in fabric.vms:
            self.limit(vm, UNLISTED)
            self.limit(vm, BROADCAST)

    def install(self, fabric, after_each_change=list):
        self.fabric, programs = fabric, HostPrograms(fabric, self.layout)
        wanted = {host: programs.program(index) for index, host in enumerate(HOSTS)}
        for stage in (0, 1):
            for host, switch in self.switches.items():
                for change in self.mirrors[host].changes(wanted[host])[stage]:
                    assert not switch.apply([change]).result()
                    after_each_change()
        for host, mirror in self.mirrors.items():
            mirror.confirm(wanted[host])

    def wired(self, vm):
        return self.fabric.wiring.vms[self.fabric.vm_index[vm]]

    def host_of(self, vm):
        return HOSTS[self.fabric.topology.vm_host[self.fabric.vm_index[vm]]]

    def tenant_of(self, vm):
        return self.fabric.tenant_of(self.fabric.vm_index[vm])

    def peers(self, vm):
        same = (v for v in self.fabric.vms if self.tenant_of(v) == self.tenant_of(vm))
        return [other for other in same if other != vm]

    def limit(self, vm, mac):
        pair = pair_id(self.wired(vm).port, mac)
        entries = Meter(pair, 1, 1), self.layout.limit_flow(pair, pair)
        assert self.layout.pair_in(entries[1]) == pair
        changes = [EntryChange("add", each) for each in entries]
        assert not self.switches[self.host_of(vm)].apply(changes).result()
        return pair

    def send(self, vm, dst, src=None, exhausted=False):
        """With `exhausted`, every meter drops the frame."""
        self.trace, self.exhausted, self.dst = Trace(), exhausted, dst
        wired = self.wired(vm)
        frame = {"eth_src": format_mac(src or wired.mac), "eth_dst": format_mac(dst)}
        self._enter(self.host_of(vm), frame | {"eth_type": 0x86DD, "in_port": wired.port})
        self.trace.received.sort()
        return self.trace

    def _enter(self, host, frame):
        try:
            self._table(host, self.layout.first_table, frame | {"metadata": 0})
        except Dropped:
            return

    def _table(self, host, table, frame):
        if table == NEXT_TABLE:
            self.trace.handed_on.append(dict(frame))
            return
        flows = [f for f in self.switches[host].flows.values() if f.table == table]
        fitting = [f for f in flows if all(fits(frame.get(key), value) for key, value in f.match)]
        if not fitting:
            return
        highest = max(f.priority for f in fitting)
        [found] = (f for f in fitting if f.priority == highest)  # a tie would be undefined
        if found.meter:
            self.trace.meters.append(found.meter)
            if self.exhausted:
                raise Dropped
        for action in found.apply:
            self._act(host, action, frame)
        if found.metadata is not None:
            frame["metadata"] = found.metadata
        if found.goto is not None:
            self._table(host, found.goto, frame)

    def _act(self, host, action, frame):
        match action:
            case ("set", key, value):
                frame[key] = value
            case ("push", key):
                frame["stack"] = frame[key]
            case ("pop", key):
                frame[key] = frame.pop("stack")
            case ("resubmit", table):
                self._table(host, table, frame)
            case ("group", number):
                self._act(host, self.switches[host].groups[number].action, dict(frame))
            case ("controller",):
                self.trace.notices.append(pair_id(frame["in_port"], number_of(frame["eth_dst"])))
            case ("output", port) if port != frame["in_port"]:
                self._output(host, port, frame)

    def _output(self, host, port, frame):
        wiring = self.fabric.wiring
        assert number_of(frame["eth_dst"]) == self.dst
        if port != wiring.ports[host][TUNNEL]:
            self.trace.received += [vm for vm, at in wiring.ports[host].items() if at == port]
            return
        self.trace.tunnels += 1
        assert self.trace.tunnels < len(HOSTS), "a loop"
        [far] = (h for h in HOSTS if wiring.underlay[h] == IPv4Address(frame["tun_ipv4_dst"]))
        assert far != host
        self._enter(far, frame | {"in_port": wiring.ports[far][TUNNEL]})


def number_of(value):
    return int(value.replace(":", ""), 16) if isinstance(value, str) else value


def fits(value, wanted):
    if isinstance(wanted, tuple):
        return number_of(value) & number_of(wanted[1]) == number_of(wanted[0])
    return value == wanted


@SEEDED
@given(PLACEMENTS, st.sampled_from([EVERYONE, ALL_NODES]), st.sampled_from([0, 5]))
def test_each_other_vm_of_the_tenant_gets_one_copy_behind_the_meter(placement, dst, first_table):
    network = Network(fabric_of(placement), Layout(first_table))
    for vm in network.fabric.vms:
        peers, trace = network.peers(vm), network.send(vm, dst)
        assert trace.received == peers
        assert trace.tunnels == len({*map(network.host_of, peers)} - {network.host_of(vm)})
        assert trace.meters == [pair_id(network.wired(vm).port, BROADCAST)]
        assert not trace.notices
        assert network.send(vm, dst, exhausted=True) == Trace(meters=trace.meters)


@SEEDED
@given(PLACEMENTS)
def test_unicast_reaches_its_own_tenants_vm_or_else_the_gateway_as_that_pair(placement):
    network = Network(fabric_of(placement), Layout())
    macs = {ROUTER, *(wired.mac for wired in network.fabric.wiring.vms)}
    for vm in network.fabric.vms:
        owners = {network.wired(each).mac: each for each in [vm, *network.peers(vm)]}
        for mac in macs:
            receiver, trace = owners.get(mac, network.tenant_of(vm).gateway), network.send(vm, mac)
            if receiver in (None, vm):
                assert (trace.received, trace.tunnels) == ([], 0)
                continue
            port = network.wired(vm).port
            assert (trace.received, trace.meters) == ([receiver], [pair_id(port, UNLISTED)])
            assert trace.notices == [pair_id(port, network.wired(receiver).mac)]
            assert not network.send(vm, mac, exhausted=True).received
        if (gateway := network.tenant_of(vm).gateway) not in (None, vm):
            pair = network.limit(vm, network.wired(gateway).mac)
            trace = network.send(vm, ROUTER)
            assert (trace.received, trace.meters, trace.notices) == ([gateway], [pair], [])


@SEEDED
@given(PLACEMENTS)
def test_only_a_gateway_sends_from_other_macs_and_never_from_a_vms(placement):
    network = Network(fabric_of(placement), Layout())
    for vm in network.fabric.vms:
        peers = network.peers(vm)
        trace = network.send(vm, EVERYONE, src=ROUTER)
        assert trace.received == (peers if network.tenant_of(vm).gateway == vm else [])
        assert trace.meters or not trace.received
        for peer in peers:
            for dst in (EVERYONE, ROUTER, network.wired(peers[0]).mac):
                assert network.send(vm, dst, src=network.wired(peer).mac) == Trace()


def test_what_no_bridge_forwards_goes_nowhere():
    network = Network(fabric_of([(["h0", "h0", "h1"], True)]), Layout())
    assert network.send("t0-1", 0x0180_C200_0001) == Trace()
    assert network.send("t0-1", 0x0180_C200_0010).received == ["t0-0", "t0-2"]


@SEEDED
@given(PLACEMENTS)
def test_the_next_table_gets_each_frame_once_as_it_was_with_its_metadata(placement):
    network = Network(fabric_of(placement), Layout(next_table=NEXT_TABLE))
    for vm in network.fabric.vms:
        tenant, port = network.tenant_of(vm), network.wired(vm).port
        routed = tenant.gateway not in (None, vm)
        outside = network.limit(vm, network.wired(tenant.gateway).mac) if routed else port << 48
        cases = {ROUTER: (0, outside), ALL_NODES: (0, pair_id(port, BROADCAST))}
        for peer in network.peers(vm):
            meter = outside if peer == tenant.gateway else pair_id(port, UNLISTED)
            cases[network.wired(peer).mac] = 1 << 24, meter
        for dst, (known, meter) in cases.items():
            trace = network.send(vm, dst)
            [frame] = trace.handed_on
            assert (frame["eth_dst"], frame["metadata"]) == (format_mac(dst), tenant.vni | known)
            assert (trace.meters, trace.received) == ([meter], [])
            assert not network.send(vm, dst, exhausted=True).handed_on


@SEEDED
@given(PLACEMENTS, st.sampled_from(HOSTS), st.sampled_from(["add", "move", "remove"]))
def test_no_other_vm_misses_a_frame_while_one_comes_moves_or_goes(placement, host, change):
    (hosts, gateway), *others = placement
    before, after = {
        "add": (hosts, [*hosts, host]),
        "move": ([*hosts, "h3"], [*hosts, host]),
        "remove": ([*hosts, host], hosts),
    }[change]
    network = Network(fabric_of([(before, gateway), *others]), Layout())
    changing = f"t0-{len(hosts)}"

    def check():
        for vm in ("t0-0", f"t0-{len(hosts) - 1}", "t1-0"):
            peers = [peer for peer in network.peers(vm) if peer != changing]
            assert [v for v in network.send(vm, EVERYONE).received if v != changing] == peers
            for peer in peers[-1:]:
                assert network.send(vm, network.wired(peer).mac).received == [peer]

    network.install(fabric_of([(after, gateway), *others]), check)
    assert network.send("t0-0", EVERYONE).received == network.peers("t0-0")
