"""The fabric as a fluid: what each pair gets through the links, and how late.

Under drop precedence green is carried first, then yellow, then red. Within a colour, UDP loses the
same fraction as all other UDP on a full link, hop by hop, and TCP shares what UDP leaves, by number
of flows. A flow with a longer round trip counts for less.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairhose.agent.classes import LEAST_QUEUE_PACKETS
from fairhose.agent.vms import LEAST_QUEUE_S, standing_queue_s
from fairhose.allocation import kernels
from fairhose.controller.demand.framing import Framing
from fairhose.controller.routing.placement import routes_for
from fairhose.fabric.model import Fabric
from fairhose.fabric.paths import trace_paths
from fairhose.fabric.propagation import links_between
from fairhose.fabric.topology import Demands, Flags, Floats, Indices, Routes, Topology
from fairhose.formats.units import FRAME_BYTES
from fairhose.simulator.links import hops, physical
from fairhose.simulator.scenario.workloads import Offer

_TCP_UNDER_FLOOD = 0.02  # of a link: about what cubic keeps in the lab beside a flood
_FULL = 0.999
_MOST_ROUNDS = 40


@dataclass(frozen=True, eq=False)
class Delivery:
    """One step's outcome."""

    sent_mbps: Floats  # [pairs], past the shapers
    delivered_mbps: Floats  # [pairs]
    delay_ms: Floats  # [pairs], one way
    utilisation: Floats  # [physical links]; NaN for one that is down


@dataclass(frozen=True)
class Wire:
    """What all links have in common. Every frame is full."""

    frame_mbit: float = FRAME_BYTES * 8e-6
    counted_part: float = 1.0  # of a link's rate; the rest carries framing
    delay_s: float = 0.0
    shaper_queue_s: float = LEAST_QUEUE_S  # which follows from the delay

    @classmethod
    def of(cls, fabric: Fabric) -> "Wire":
        counted_part, delay_s = Framing.of(fabric).counted_part, fabric.link_delay_ms / 1e3
        return cls(fabric.frame_bytes * 8e-6, counted_part, delay_s, standing_queue_s(fabric))


_PLAIN_WIRE = Wire()


class FluidNetwork:
    """A scenario's pairs on their paths. Those without a route take their leaf's default."""

    def __init__(
        self,
        topology: Topology,
        src: Indices,
        dst: Indices,
        routes: Routes,
        policed: bool = False,
        wire: Wire = _PLAIN_WIRE,
    ) -> None:
        """Where they are `policed`, hosts hold their VMs to their maximums for receiving."""
        self.topology, self.routes, self.wire = topology, routes, wire
        self.propagation_s = wire.delay_s * links_between(topology, src, dst)
        every = routes_for(topology, src, dst, routes)
        self.paths, self.mbps = trace_paths(topology, Demands(src, dst, np.empty(0)), every)
        self.physical = physical(topology)
        self.mbps[self.physical] *= wire.counted_part
        self.receivers = slice(len(topology.vm_max), self.physical.start)
        self.mbps[: self.receivers.start if policed else self.receivers.stop] = np.inf

    def follows(self, topology: Topology, routes: Routes) -> bool:
        mine, theirs = vars(self.routes).values(), vars(routes).values()
        same = (a is b or np.array_equal(a, b) for a, b in zip(mine, theirs, strict=True))
        return topology is self.topology and all(same)

    def utilisation(self, load_mbps: Floats) -> Floats:
        load, mbps = load_mbps[self.physical], self.mbps[self.physical]
        return np.divide(load, mbps, out=np.full(len(load), np.nan), where=mbps > 0)

    def carry(self, offer: Offer, colours: Sequence[Floats], buffer_packets: int) -> Delivery:
        """`colours` is the most that each pair's shaper lets through of each, green first."""
        sent = delivered = shaped_mbps = np.sum(colours, axis=0)
        load = kernels.link_load(self.paths, shaped_mbps)
        if (load > self.mbps).any():
            delivered, load = np.zeros(len(sent)), np.zeros(len(load))
            flows = offer.flows * self._flow_weight(buffer_packets)
            for mbps in colours:
                room = np.maximum(self.mbps - load, 0)
                arrived, carried = self._carried(offer.elastic, flows, mbps, room)
                delivered, load = delivered + arrived, load + carried
            sent = np.where(offer.elastic, delivered, shaped_mbps)

        delay_s = self._path_delay_s(load, buffer_packets) + self.propagation_s
        frame_mbit = self.wire.frame_mbit
        backlogged = np.flatnonzero((sent >= _FULL * shaped_mbps) & (sent < _FULL * offer.mbps))
        least_s = LEAST_QUEUE_PACKETS * frame_mbit / np.maximum(sent[backlogged], frame_mbit)
        delay_s[backlogged] += np.maximum(least_s, self.wire.shaper_queue_s)
        return Delivery(sent, delivered, 1e3 * delay_s, self.utilisation(load))

    def _flow_weight(self, buffer_packets: int) -> Floats | float:
        """TCP's share falls with its round trip, which on a full link includes the full buffer."""
        if not self.wire.delay_s:
            return 1.0
        mbps = np.full(len(self.mbps), np.inf)
        mbps[self.physical] = np.maximum(self.mbps[self.physical], 1e-9)
        buffer_s = buffer_packets * self.wire.frame_mbit / kernels.path_min(self.paths, mbps, False)
        rtt_s = buffer_s + 2 * self.propagation_s
        return np.divide(buffer_s, rtt_s, out=np.ones(len(rtt_s)), where=rtt_s > 0)

    def _carried(
        self, elastic: Flags, flows: Floats, mbps: Floats, room: Floats
    ) -> tuple[Floats, Floats]:
        """What arrives of one colour, and what each link carries of it."""
        if ((load := kernels.link_load(self.paths, mbps)) <= room).all():
            return mbps, load
        tcp = mbps * elastic
        kept = np.minimum(kernels.link_load(self.paths, tcp), _TCP_UNDER_FLOOD * room)
        udp, load = self._thinned(mbps - tcp, room - kept)
        tcp = self._shared(tcp, flows, np.maximum(room - load, 0))
        return tcp + udp, load + kernels.link_load(self.paths, tcp)

    def _thinned(self, mbps: Floats, room: Floats) -> tuple[Floats, Floats]:
        """What arrives of traffic that never backs off, and what each link carries of it."""
        carried = np.zeros(len(room))
        for hop in [*hops(self.topology), self.receivers] if mbps.any() else ():
            arriving, lost = kernels.link_load(self.paths, mbps)[hop], np.zeros(len(room))
            carried[hop] = np.minimum(arriving, room[hop])
            if (arriving > room[hop]).any():
                lost[hop] = (arriving - carried[hop]) / np.maximum(arriving, 1e-300)
                mbps = mbps * np.maximum(1 - kernels.path_sum(self.paths, lost), 0)
        return mbps, carried

    def _shared(self, wanted: Floats, flows: Floats, room: Floats) -> Floats:
        """In each round, every link deals its room to the flows that can still grow."""
        left, full = wanted.copy(), (1 - _FULL) / 2 * np.minimum(self.mbps, 1e300)
        for _ in range(_MOST_ROUNDS):
            weight = flows * ((left > 0) & (kernels.path_min(self.paths, room - full, False) > 0))
            if not weight.any():
                break
            claims = kernels.link_load(self.paths, weight)
            level = np.minimum(room, 1e100) / np.maximum(claims, 1e-100)
            gain = np.minimum(left, weight * kernels.path_min(self.paths, level, False))
            left -= gain
            room = np.maximum(room - kernels.link_load(self.paths, gain), 0)
        return wanted - left

    def _path_delay_s(self, load: Floats, buffer_packets: int) -> Floats:
        """The longest M/D/1 wait on each path, which paces the other hops, and their own times."""
        mbps = np.where(self.mbps > 0, self.mbps, np.inf)
        mbps[self.receivers] = np.inf  # a policer has no queue
        busy = np.minimum(load / mbps, 1)
        waiting = np.where(busy < _FULL, busy / (2 * (1 - np.minimum(busy, _FULL))), np.inf)
        wait_s = np.minimum(waiting, buffer_packets) * self.wire.frame_mbit / mbps
        longest_s = -kernels.path_min(self.paths, -wait_s, False)
        return longest_s + kernels.path_sum(self.paths, self.wire.frame_mbit / mbps)
