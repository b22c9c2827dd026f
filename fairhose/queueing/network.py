"""A network of queues and the flows that cross it, as arrays in bits and seconds.

Nothing depends on the units being those: any consistent pair gives the same answer in that pair.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fairhose.errors import InputError

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

MAX_CLASSES = 8
MAX_PACKET_SIZES = 64
MTU_BITS = 1514 * 8
# Products of a few such numbers stay finite in double precision.
SMALLEST, LARGEST = 1e-15, 1e18


class Scheduler(IntEnum):
    """How a link chooses among its queues."""

    FIFO = 0
    PRIORITY = 1  # the lowest queue number first, without pre-emption
    WFQ = 2  # textbook: finish tags on the clock of the fluid system
    DRR = 3  # deficit round robin, which is also how HTB shares by quantum
    VIRTUAL_CLOCK = 4  # finish tags on the real clock; the DataNet files call this "WFQ"


class Source(IntEnum):
    """When a flow sends."""

    POISSON = 0
    CONSTANT = 1  # equal gaps, whatever the packets' sizes
    ON_OFF = 2  # Poisson while on; both periods are exponential
    SHAPED = 3  # a rate limiter: the gap is size / rate, give or take SHAPER_JITTER


# Without it, flows of equal rate would keep for ever the phases they started with.
SHAPER_JITTER = 0.1


@dataclass(frozen=True, eq=False)
class Network:
    """L directed links, each with up to C queues for C traffic classes. See `Network.of`."""

    rate_bps: Floats  # [L]
    scheduler: Ints  # [L]
    queue_of_class: Ints  # [L, C]
    buffer_packets: Floats  # [L, C] per queue, without the packet being sent; may be inf
    buffer_bits: Floats  # [L, C] a second limit on the same queue; may be inf
    share: Floats  # [L, C] of the link, per queue, under WFQ, DRR and Virtual Clock
    round_bits: Floats  # [L] DRR gives a queue share * round_bits of credit a visit
    burst_bits: Floats  # [L] 0: store and forward; more: a token bucket on an instant wire
    propagation_s: Floats  # [L]

    def __post_init__(self) -> None:
        if self.queue_of_class.ndim != 2 or not 1 <= self.classes <= MAX_CLASSES:
            raise InputError(f"a network has 1 to {MAX_CLASSES} traffic classes")
        per_queue = ("queue_of_class", "buffer_packets", "buffer_bits", "share")
        for field in fields(self):
            wanted = (self.links, self.classes) if field.name in per_queue else (self.links,)
            _require_shape(field.name, getattr(self, field.name), wanted)
        _require_range("link", "rate_bps", self.rate_bps, SMALLEST, LARGEST)
        _require_range("link", "scheduler", self.scheduler, 0, max(Scheduler))
        _require_range("link", "queue_of_class", self.queue_of_class, 0, self.classes - 1)
        _require_range("link", "buffer_packets", self.buffer_packets, 1, np.inf)
        _require_range("link", "buffer_bits", self.buffer_bits, SMALLEST, np.inf)
        _require_range("link", "share", self.share, 1e-4, 1)
        _require_range("link", "round_bits", self.round_bits, SMALLEST, LARGEST)
        _require_range("link", "burst_bits", self.burst_bits, 0, LARGEST)
        _require_range("link", "propagation_s", self.propagation_s, 0, LARGEST)
        unbounded = (self.buffer_packets > LARGEST) & (self.buffer_bits > LARGEST)
        _refuse("link", unbounded, "needs a finite buffer, in packets or in bits")
        fifo = self.scheduler == Scheduler.FIFO
        _refuse("link", fifo & self.queue_of_class.any(axis=1), "is FIFO but has several queues")

    @classmethod
    def of(
        cls,
        rate_bps: ArrayLike,
        *,
        buffer_packets: ArrayLike = 100,
        buffer_bits: ArrayLike = np.inf,
        scheduler: ArrayLike = Scheduler.FIFO,
        weights: ArrayLike = (1,),
        burst_bits: ArrayLike = 0,
        propagation_s: ArrayLike = 0,
    ) -> "Network":
        """Links from one value each, or one value for all.

        `weights` is [C] or [L, C], and its length sets the number of classes, also under strict
        priority. Each class has a queue of the given size, except that FIFO links have one in
        all. DRR gives the lightest class one full Ethernet frame a round.
        """
        rate = np.array(rate_bps, dtype=np.float64, ndmin=1)
        links = len(rate)
        weight = np.array(weights, dtype=np.float64, ndmin=2)
        classes = weight.shape[1]
        _require_range("link", "weights", weight, SMALLEST, LARGEST)
        share = _spread("weights", weight / weight.sum(axis=1, keepdims=True), (links, classes))
        policy = _spread("scheduler", scheduler, (links,), np.int64)

        def per_queue(name: str, values: ArrayLike) -> Floats:
            return np.repeat(_spread(name, values, (links,))[:, None], classes, axis=1)

        return cls(
            rate_bps=rate,
            scheduler=policy,
            queue_of_class=np.outer(policy != Scheduler.FIFO, np.arange(classes)),
            buffer_packets=per_queue("buffer_packets", buffer_packets),
            buffer_bits=per_queue("buffer_bits", buffer_bits),
            share=share,
            round_bits=MTU_BITS / share.min(axis=1, initial=1),
            burst_bits=_spread("burst_bits", burst_bits, (links,)),
            propagation_s=_spread("propagation_s", propagation_s, (links,)),
        )

    @property
    def links(self) -> int:
        return len(self.rate_bps)

    @property
    def classes(self) -> int:
        return self.queue_of_class.shape[1]

    def queue_of_hop(self, flows: "Flows") -> Ints:
        """The queue that each hop joins, as an index into a flattened [L, C] table."""
        position = self.queue_of_class[flows.path_links, flows.traffic_class.repeat(flows.hops)]
        return flows.path_links * self.classes + position


@dataclass(frozen=True, eq=False)
class Flows:
    """F flows with their routes, H hops in all, and T tables of packet sizes. See `Flows.of`."""

    rate_bps: Floats  # [F] long-run mean offered; 0 asks what a probe would see
    path_start: Ints  # [F + 1] flow f takes path_links[path_start[f] : path_start[f + 1]]
    path_links: Ints  # [H]
    traffic_class: Ints  # [F]
    source: Ints  # [F]
    on_s: Floats  # [F] mean periods of an on/off source
    off_s: Floats  # [F]
    size_table: Ints  # [F]
    size_bits: Floats  # [T, S]
    size_odds: Floats  # [T, S] each row sums to 1

    def __post_init__(self) -> None:
        for name in ("rate_bps", "traffic_class", "source", "on_s", "off_s", "size_table"):
            _require_shape(name, getattr(self, name), (len(self),))
        _require_shape("path_start", self.path_start, (len(self) + 1,))
        _require_shape("path_links", self.path_links, (int(self.path_start[-1]),))
        if self.path_start[0] != 0 or (self.hops < 0).any():
            raise InputError("path_start must rise from 0")
        if self.size_bits.ndim != 2 or not 1 <= self.size_bits.shape[1] <= MAX_PACKET_SIZES:
            raise InputError(f"a size table has 1 to {MAX_PACKET_SIZES} packet sizes")
        _require_shape("size_odds", self.size_odds, self.size_bits.shape)
        _require_range("flow", "rate_bps", self.rate_bps, 0, LARGEST)
        _require_range("flow", "traffic_class", self.traffic_class, 0, MAX_CLASSES - 1)
        _require_range("flow", "source", self.source, 0, max(Source))
        _require_range("flow", "on_s", self.on_s, 0, LARGEST)
        _require_range("flow", "off_s", self.off_s, 0, LARGEST)
        _require_range("flow", "size_table", self.size_table, 0, len(self.size_bits) - 1)
        _require_range("size table", "size_bits", self.size_bits, SMALLEST, LARGEST)
        _require_range("size table", "size_odds", self.size_odds, 0, 1)
        _refuse("size table", abs(self.size_odds.sum(axis=1) - 1) > 1e-6, "odds must sum to 1")
        never_on = (self.source == Source.ON_OFF) & (self.on_s < SMALLEST)
        _refuse("flow", never_on, "is on/off and needs a positive on_s")

    @classmethod
    def of(
        cls,
        rate_bps: ArrayLike,
        paths: Sequence[Sequence[int]],
        *,
        traffic_class: ArrayLike = 0,
        source: ArrayLike = Source.POISSON,
        packet_bits: ArrayLike = MTU_BITS,
        on_s: ArrayLike = 0,
        off_s: ArrayLike = 0,
        sizes: Sequence[dict[float, float]] | None = None,
        size_table: ArrayLike = 0,
    ) -> "Flows":
        """Flows along `paths` of link numbers, from one value each, or one value for all.

        A flow's packets all have `packet_bits`, unless `sizes` lists tables of {bits: odds} and
        `size_table` says which one each flow draws from. An empty path has no delay.
        """
        shape = (len(paths),)
        if sizes is None:
            distinct, size_table = np.unique(
                _spread("packet_bits", packet_bits, shape), return_inverse=True
            )
            bits, odds = distinct[:, None], np.ones((len(distinct), 1))
        else:
            bits, odds = _size_tables(sizes)
        return cls(
            rate_bps=_spread("rate_bps", rate_bps, shape),
            path_start=np.cumsum([0, *map(len, paths)], dtype=np.int64),
            path_links=np.fromiter(chain.from_iterable(paths), dtype=np.int64),
            traffic_class=_spread("traffic_class", traffic_class, shape, np.int64),
            source=_spread("source", source, shape, np.int64),
            on_s=_spread("on_s", on_s, shape),
            off_s=_spread("off_s", off_s, shape),
            size_table=_spread("size_table", size_table, shape, np.int64),
            size_bits=bits,
            size_odds=odds,
        )

    def __len__(self) -> int:
        return len(self.rate_bps)

    @property
    def hops(self) -> Ints:
        return np.diff(self.path_start)

    @property
    def flow_of_hop(self) -> Ints:
        return np.repeat(np.arange(len(self)), self.hops)

    def size_moment(self, power: int = 1) -> Floats:
        """Each flow's mean of packet bits ** power."""
        return (self.size_bits**power * self.size_odds).sum(axis=1)[self.size_table]

    def sum_over_path(self, per_hop: Floats) -> Floats:
        return np.bincount(self.flow_of_hop, per_hop, len(self)).astype(np.float64)


def check_fit(network: Network, flows: Flows) -> None:
    """Refuses flows that name a link or a class which the network lacks."""
    strays = (flows.path_links < 0) | (flows.path_links >= network.links)
    if strays.any():
        hop = strays.argmax()
        raise InputError(
            f"flow {flows.flow_of_hop[hop]}: link {flows.path_links[hop]} is not among the "
            f"network's {network.links} links"
        )
    _require_range("flow", "traffic_class", flows.traffic_class, 0, network.classes - 1)


def offered_load(network: Network, flows: Flows) -> Floats:
    """Each link's offered traffic over its rate, before any loss."""
    offered = np.bincount(flows.path_links, flows.rate_bps[flows.flow_of_hop], network.links)
    return offered / network.rate_bps


def side_by_side(parts: Sequence[tuple[Network, Flows]]) -> tuple[Network, Flows]:
    """One network that holds all the parts, unconnected and in order."""
    if len(parts) == 1:
        return parts[0]
    networks, flows = zip(*parts, strict=True)

    def joined(owners: Sequence[object], name: str, step: Sequence[int] | None = None) -> Any:
        arrays = [getattr(owner, name) for owner in owners]
        if step is not None:
            arrays = [a + first for a, first in zip(arrays, np.cumsum([0, *step]), strict=False)]
        if arrays[0].ndim == 2:
            width = max(a.shape[1] for a in arrays)
            arrays = [_widen(a, width, zeros=name == "size_odds") for a in arrays]
        return np.concatenate(arrays)

    steps = {
        "path_links": [network.links for network in networks],
        "size_table": [len(part.size_bits) for part in flows],
    }
    columns = {f.name: joined(flows, f.name, steps.get(f.name)) for f in fields(Flows)}
    columns["path_start"] = np.concatenate([[0], joined(flows, "hops").cumsum()])
    return Network(**{f.name: joined(networks, f.name) for f in fields(Network)}), Flows(**columns)


def _widen(table: NDArray[Any], width: int, zeros: bool) -> NDArray[Any]:
    missing = width - table.shape[1]
    if not missing:
        return table
    return np.pad(table, ((0, 0), (0, missing)), mode="constant" if zeros else "edge")


def _size_tables(sizes: Sequence[dict[float, float]]) -> tuple[Floats, Floats]:
    width = max(map(len, sizes), default=1)
    if width > MAX_PACKET_SIZES:
        raise InputError(f"a size table has {width} packet sizes; the limit is {MAX_PACKET_SIZES}")
    bits, odds = np.ones((len(sizes), width)), np.zeros((len(sizes), width))
    for row, table in enumerate(sizes):
        bits[row, : len(table)], odds[row, : len(table)] = list(table), list(table.values())
    _require_range("size table", "the sum of odds", odds.sum(axis=1), SMALLEST, LARGEST)
    return bits, odds / odds.sum(axis=1, keepdims=True)


def _spread(name: str, values: ArrayLike, shape: tuple[int, ...], kind: type = np.float64) -> Any:
    try:
        return np.broadcast_to(np.asarray(values, dtype=kind), shape).copy()
    except ValueError:
        raise InputError(f"{name} needs one number, or an array of shape {shape}") from None


def _require_shape(name: str, values: NDArray[Any], shape: tuple[int, ...]) -> None:
    if values.shape != shape:
        raise InputError(f"{name} has shape {values.shape}, not {shape}")


def _require_range(thing: str, name: str, values: NDArray[Any], low: float, high: float) -> None:
    wrong = ~((values >= low) & (values <= high))
    if wrong.any():
        _refuse(thing, wrong, f"{name} is {values[wrong][0]:g}, outside {low:g} to {high:g}")


def _refuse(thing: str, wrong: NDArray[np.bool_], cause: str) -> None:
    if wrong.any():
        raise InputError(f"{thing} {np.argwhere(wrong)[0, 0]}: {cause}")
