"""A whole controller on simulated switches and agents, with inelastic senders and its own clock."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from fairhose.controller.devices.dataplane import Environment
from fairhose.controller.devices.entries import GROUP_IDS
from fairhose.controller.loop import Allocator, local_rule
from fairhose.controller.runtime import Controller
from fairhose.controller.settings import Settings
from fairhose.fabric.files import load_fabric
from fairhose.fabric.model import Link
from fairhose.fabric.topology import Floats
from fairhose.formats.units import TUNNEL_BYTES
from fairhose.proto.agent import pair_id
from fairhose.simulator.devices.agent import SimulatedAgent
from fairhose.simulator.devices.shapers import SimulatedShapers
from fairhose.simulator.devices.switch import SimulatedSwitch

Pair = tuple[str, str]  # the names of two VMs

_TCP_HEADER_BYTES = 66  # with those of Ethernet and IP


class World:
    def __init__(self, folder: Path, text: str, **settings: Any) -> None:
        self.now_s = 0.0
        self.path = folder / "fabric.yaml"
        self.path.write_text(text)
        self.fabric = load_fabric(self.path)
        self.known_fabric = self.fabric  # the last that a controller has loaded
        self.settings = Settings(run_dir=folder, **settings)
        self.allocator: Allocator = local_rule
        self.wants: dict[Pair, float] = {}  # Mbit/s
        self.sent: dict[Pair, float] = {}
        self.loss: dict[Pair, float] = {}  # the fraction that the fabric drops
        self.segments = 1  # the frames that each packet is cut into, after its meter
        self.off: set[str] = set()  # hosts that send and receive nothing
        self._wanted: dict[Pair, float] = {}  # in the last interval
        self.down: set[Link] = set()
        self.agents = {
            host: SimulatedAgent(self.clock, self.fabric.frame_bytes) for host in self.fabric.hosts
        }
        self.switches: dict[str, SimulatedSwitch] = {}
        self.controller: Controller | None = None
        for name in self.fabric.wiring.dpid:
            self.restart_switch(name)
        self.start_controller()

    def clock(self) -> float:
        return self.now_s

    def start_controller(self) -> None:
        targets = {self.settings.agent_target(self.fabric, h): a for h, a in self.agents.items()}
        environment = Environment(self.clock, lambda *_: None, targets.__getitem__)
        self.known_fabric = self.fabric
        self.controller = Controller(
            self.fabric, self.settings, environment, lambda q: self.allocator(q)
        )
        for name, switch in self.switches.items():
            self.controller.switch_up(self.fabric.wiring.dpid[name], switch)

    def restart_switch(self, name: str) -> None:
        wiring, old = self.fabric.wiring, self.switches.get(name)
        up = [
            port
            for peer, port in wiring.ports[name].items()
            if not {(name, peer), (peer, name)} & self.down
        ]
        self.switches[name] = SimulatedSwitch(up, self.clock)
        if self.controller and old:
            self.controller.switch_down(wiring.dpid[name], old)
            self.controller.switch_up(wiring.dpid[name], self.switches[name])

    def cut_off(self, host: str) -> None:
        """The controller's packets to the host vanish. Its VMs go on."""
        self.agents[host].fault, self.switches[host].stalled = "stalled", True

    def power_off(self, host: str) -> None:
        self.cut_off(host)
        self.off.add(host)

    def power_on(self, host: str) -> None:
        self.off.discard(host)
        agent = self.agents[host]
        agent.fault, agent.shapers = None, SimulatedShapers(self.clock, self.fabric.frame_bytes)
        agent.after_update()
        self.restart_switch(host)

    def set_link(self, link: Link, up: bool) -> None:
        (self.down.discard if up else self.down.add)(link)
        for end, peer in (link, link[::-1]):
            if end in self.fabric.host_index:  # its switch has only a tunnel
                continue
            port, ports_up = self.fabric.wiring.ports[end][peer], self.switches[end].ports_up
            (ports_up.add if up else ports_up.discard)(port)
            if self.controller:
                self.controller.port_changed(self.fabric.wiring.dpid[end], port, up)
        if self.controller:
            self.controller.post(lambda: None)

    def reload(self, text: str) -> None:
        """A file that is refused changes nothing."""
        self.path.write_text(text)
        try:
            self.fabric = load_fabric(self.path)
        finally:
            if self.controller:
                self.known_fabric = self.fabric
                self.controller.reload(self.path)

    def run(self, intervals: int = 1) -> None:
        """A pair that wants more than it did is noticed at the start of the interval."""
        for _ in range(intervals):
            self._notice_surges()
            self.now_s += 1
            self.sent = {}
            for host in self.fabric.hosts:
                if host not in self.off:
                    self._send(host)
            if self.controller:
                self.controller.react()
                self.controller.tick()
            for agent in self.agents.values():
                agent.deliver_delayed()

    def host_of(self, vm: str) -> str:
        return self.fabric.hosts[self.fabric.topology.vm_host[self.fabric.vm_index[vm]]]

    def pair_id(self, src: str, dst: str) -> int:
        wired, index = self.fabric.wiring.vms, self.fabric.vm_index
        return pair_id(wired[index[src]].port, wired[index[dst]].mac)

    def spines_of(self, src: str, dst: str) -> dict[str, float]:
        """The share on each spine, found by looking up every hash value in the leaf's flows."""
        fabric, hosts = self.fabric, (self.host_of(src), self.host_of(dst))
        leaf = fabric.leaves[fabric.topology.host_leaf[fabric.host_index[hosts[0]]]]
        source, target = (str(fabric.wiring.underlay[host]) for host in hosts)
        towards = []  # the bits and the mask of the hash, and the action
        for found in sorted(self.switches[leaf].flows.values(), key=lambda f: -f.priority):
            match = dict(found.match)
            if match.get("ipv4_dst") == target and match.get("ipv4_src", source) == source:
                bits, mask = match.get("udp_src", (0, 0))
                towards.append((bits, mask, found.apply[0]))
        shares: dict[str, float] = defaultdict(float)
        for value in range(256):
            kind, number = next(action for bits, mask, action in towards if value & mask == bits)
            if kind == "group":
                shares[fabric.spines[0][number - GROUP_IDS.start]] += 1 / 256
        return shares

    def _notice_surges(self) -> None:
        known, wanted, self._wanted = self.fabric.vm_index, self._wanted, dict(self.wants)
        for (src, dst), mbps in self.wants.items():
            if mbps > wanted.get((src, dst), 0) and src in known and dst in known:
                agent = self.agents[self.host_of(src)]
                if self.controller and self.settings.shaped and agent.fault is None:
                    agent.notify(np.array([self.pair_id(src, dst)], np.uint64))
        if self.controller:
            self.controller.answer_notices()

    def _send(self, host: str) -> None:
        known = self.fabric.vm_index
        pairs = [
            p for p in self.wants if p[0] in known and p[1] in known and self.host_of(p[0]) == host
        ]
        ids = [self.pair_id(*pair) for pair in pairs]
        mbps = np.array([self.wants[pair] for pair in pairs], float)
        agent, switch, layout = self.agents[host], self.switches[host], self.settings.layout
        if agent.fault is None:
            agent.shapers.enforce_lease()
        held, wanted = agent.shapers.limits, mbps.copy()
        entries = _hold(ids, mbps, dict(zip(held.ids.tolist(), held.mbps, strict=True)))
        if len(held.ids):
            grants = dict(zip(held.ids.tolist(), held.grant_mbps, strict=True))
            self._hold_to_maximums(pairs, mbps, np.array([grants.get(each, 0.0) for each in ids]))
        for entry, rows in entries.items():
            offered, sent = (each[rows].sum(keepdims=True) for each in (wanted, mbps))
            agent.shapers.count(np.array([entry], np.uint64), offered, sent, 1)

        flows = {pair: f for f in switch.flows.values() if (pair := layout.pair_in(f))}
        meters = {pair: switch.meters[f.meter] for pair, f in flows.items() if f.meter}
        payload_bytes = self.fabric.frame_bytes - TUNNEL_BYTES - _TCP_HEADER_BYTES
        packet_bytes = self.segments * payload_bytes + _TCP_HEADER_BYTES
        wire_mbit = self.segments * self.fabric.frame_bytes * 8e-6  # of one packet
        passed_mbps = {  # a packet that is larger than the bucket never passes
            pair: (125 * m.burst_kbit >= packet_bytes) * 125 * m.kbps / packet_bytes * wire_mbit
            for pair, m in meters.items()
        }
        wanted = mbps.copy()
        for entry, rows in _hold(ids, mbps, passed_mbps).items():
            offered, sent = (each[rows].sum() / wire_mbit for each in (wanted, mbps))
            packets = np.ceil([offered, offered - sent])
            added = offered * packet_bytes, packets[0], (offered - sent) * packet_bytes, packets[1]
            counts = switch.counts[meters[entry].id]
            counts[:] = [old + int(new) for old, new in zip(counts, added, strict=True)]
        for pair in ids:
            if pair not in flows and self.controller and not switch.stalled:
                self.controller.pair_noticed(self.fabric.wiring.dpid[host], pair)
        for (src, dst), rate in zip(pairs, mbps.tolist(), strict=True):
            self.sent[src, dst], delivered = rate, rate * (1 - self.loss.get((src, dst), 0))
            if (receiver := self.host_of(dst)) not in self.off:
                self.agents[receiver].shapers.receive(self.pair_id(dst, src), delivered, 1)

    def _hold_to_maximums(self, pairs: list[Pair], mbps: Floats, grants: Floats) -> None:
        """Each sender's pairs have their grants, and proportional parts of the rest."""
        src = np.array([self.fabric.vm_index[vm] for vm, _ in pairs], int)
        beyond = np.maximum(mbps - grants, 0)
        over = np.bincount(src, mbps)[src] - self.fabric.topology.vm_max[src]
        mbps -= beyond * np.clip(over / np.maximum(np.bincount(src, beyond)[src], 1e-9), 0, 1)


def _hold(ids: list[int], mbps: Floats, limits: dict[int, float]) -> dict[int, list[int]]:
    """Cuts `mbps` down to the limits, and returns the rows that came under each."""
    sharing = defaultdict(list)
    for row, pair in enumerate(ids):
        if (entry := pair if pair in limits else pair >> 48 << 48) in limits:
            sharing[entry].append(row)
    for entry, rows in sharing.items():
        if (total := mbps[rows].sum()) > limits[entry]:
            mbps[rows] *= limits[entry] / total
    return sharing
