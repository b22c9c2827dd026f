"""A fabric and its traffic as the network of queues that the delay model takes.

Links are numbered by tier, upwards before downwards in each:

    hosts [host] | leaves [leaf, plane] | spines [pod, plane, super-spine]

The wait in a pair's own shaper is left out: no route changes it. All packets are full frames,
and a link's rate is what is left for those beside their framing.
"""

from dataclasses import dataclass, replace

import numpy as np

from fairhose.controller.demand.framing import Framing
from fairhose.controller.routing import placement
from fairhose.fabric.keys import find
from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Demands, Flags, Floats, Routes, Topology
from fairhose.queueing.network import Flows, Ints, Network, Scheduler, Source
from fairhose.queueing.prediction import Prediction

_SCHEDULERS = {"fifo": Scheduler.FIFO, "priority": Scheduler.PRIORITY, "weighted": Scheduler.DRR}
_SMALL = 0.01  # of a link: a flow below this is dealt to one super-spine, and not spread


@dataclass(frozen=True, eq=False)
class Routed:
    """The flows of some pairs of VMs. A pair has one for each path that it takes."""

    flows: Flows
    pair: Ints  # [flows]
    part: Floats  # [flows]: of its pair's traffic
    cut_off: Flags  # [flows]

    def per_pair(self, prediction: Prediction) -> tuple[Floats, Floats]:
        """Each pair's delay in seconds, and its loss. A pair without a path loses everything."""
        loss = np.where(self.cut_off, 1.0, prediction.loss)
        delay_s, loss = (np.bincount(self.pair, self.part * v) for v in (prediction.delay_s, loss))
        return delay_s.astype(float), loss.astype(float)


class FabricQueues:
    """`topology` holds the links' present rates, and `fabric` the queues and the classes."""

    def __init__(self, fabric: Fabric, topology: Topology) -> None:
        self.topology = topology
        self.supers = len(fabric.super_spines[0]) if fabric.super_spines else 1
        self.tenant_class = np.array([tenant.traffic_class for tenant in fabric.tenants], np.int64)
        core = np.repeat(topology.core_mbps.ravel() / self.supers, self.supers)
        sides = [t for t in (topology.host_mbps, topology.uplink_mbps.ravel(), core) for _ in "ud"]
        self.first = np.cumsum([0, *map(len, sides[:-1])])
        self.mbps = np.concatenate(sides)
        queues = fabric.queues
        self.frame_bits, counted = 8 * fabric.frame_bytes, Framing.of(fabric).counted_part
        network = Network.of(
            1e6 * counted * np.where(self.mbps > 0, self.mbps, 1.0),  # one that is down is not used
            buffer_packets=queues.buffer_packets,
            scheduler=_SCHEDULERS[queues.scheduler],
            weights=queues.weights,
            burst_bits=8 * counted * (queues.burst_bytes or 0),
            propagation_s=fabric.link_delay_ms / 1e3,
        )
        self.network = replace(network, round_bits=self.frame_bits / network.share.min(axis=1))

    @property
    def frame_s(self) -> float:
        """How long the slowest link takes to send a full frame."""
        return self.frame_bits / float(self.network.rate_bps[self.mbps > 0].min(initial=np.inf))

    def routed(self, sent: Demands, shaped: Flags, routes: Routes) -> Routed:
        """A pair that its limit holds back is evenly paced. Any other is taken to be Poisson.

        So are the parts of a split pair, because a hash breaks up the pace.
        """
        t = self.topology
        hosts, crossing = placement.host_pairs(t, sent.src, sent.dst)
        share = np.zeros((len(hosts), t.planes))
        share[crossing] = routes.share[find(placement.route_keys(routes), hosts[crossing])[0]]
        share[~crossing, 0] = 1
        pair, plane = np.nonzero(share)
        part = share[pair, plane]
        src, dst = t.vm_host[sent.src[pair]], t.vm_host[sent.dst[pair]]
        links = self._links(src, dst, plane)

        via_core = links[:, 2] >= 0
        spread = via_core & (sent.mbps[pair] * part > _SMALL * self.mbps[links[:, 2]])
        copies = np.where(spread, self.supers, 1)
        row = np.repeat(np.arange(len(pair)), copies)
        pair, part, links = pair[row], (part / copies)[row], links[row]
        links[:, 2:4] += (via_core[row] * (np.arange(len(row)) % self.supers))[:, None]

        cut_off = ((links >= 0) & (self.mbps[links] == 0)).any(axis=1)
        crossed = (links >= 0) & ~cut_off[:, None]
        zeros = np.zeros(len(pair))
        flows = Flows(
            rate_bps=1e6 * sent.mbps[pair] * part,
            path_start=np.concatenate([[0], crossed.sum(axis=1).cumsum()]),
            path_links=links[crossed],
            traffic_class=self.tenant_class[t.vm_tenant[sent.src[pair]]],
            source=np.where(shaped[pair] & (part == 1), Source.SHAPED, Source.POISSON),
            on_s=zeros,
            off_s=zeros,
            size_table=zeros.astype(np.int64),
            size_bits=np.full((1, 1), float(self.frame_bits)),
            size_odds=np.ones((1, 1)),
        )
        return Routed(flows, pair, part, cut_off)

    def _links(self, src: np.ndarray, dst: np.ndarray, plane: np.ndarray) -> Ints:
        """[flows, 6]: the links in the order crossed, and -1 for the tiers that are not reached."""
        t = self.topology
        hosts = np.stack([src, dst], axis=1)
        leaves = t.host_leaf[hosts]
        pods = t.leaf_pod[leaves]
        tiers = (
            (hosts, hosts),
            (leaves, leaves * t.planes + plane[:, None]),
            (pods, (pods * t.planes + plane[:, None]) * self.supers),
        )
        links = np.empty((len(src), 6), np.int64)
        for tier, (nodes, offset) in enumerate(tiers):
            numbers = offset + self.first[2 * tier : 2 * tier + 2]
            links[:, [tier, 5 - tier]] = np.where(nodes[:, :1] != nodes[:, 1:], numbers, -1)
        return links
