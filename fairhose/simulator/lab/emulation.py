"""Plays a scenario in the lab: iperf3 for each pair, measured at its receiver, and ping."""

import math
import statistics
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fairhose.allocation.kernels import link_load
from fairhose.fabric.keys import pair_keys
from fairhose.fabric.model import Fabric, Link
from fairhose.fabric.topology import Routes, Topology
from fairhose.simulator.fluid.network import FluidNetwork, Wire
from fairhose.simulator.fluid.regimes import Regime
from fairhose.simulator.fluid.simulation import Watcher, simulate
from fairhose.simulator.lab.handle import Lab
from fairhose.simulator.lab.traffic import SAMPLE_S, Ping, Traffic, Transfer, sleep_until
from fairhose.simulator.record import Auditor, Record
from fairhose.simulator.scenario.model import Event, Move, Scenario
from fairhose.simulator.scenario.workloads import Offer, Offers

_REPORTED_S = 1.0  # by when a receiver has reported on a step
_HANDSHAKE_S = 0.3  # TCP starts this far ahead of UDP, whose flood would drown its handshake
_RELIEF_S = SAMPLE_S - 0.05  # a stopped sender runs on for one sample; iperf3 starts in 50 ms


def start_lab(scenario: Scenario, solver: str | None, server: str | None) -> Lab:
    """Without a solver, the switches only forward."""
    options = [
        f"--interval={scenario.interval_s}",
        f"--objective={scenario.objective}",
        "--reroute" if scenario.reroute and solver else "--no-reroute",
        *([f"--solver={solver}"] if solver else []),
    ]
    return Lab.start(
        scenario.fabric_text(scenario.fabric),
        source=scenario.source,
        enforce="both" if solver else "none",
        server=server,
        options=options,
    )


def emulate(scenario: Scenario, lab: Lab, record: Record, watch: Watcher | None = None) -> Record:
    offers, fabric, step_s = scenario.offers(), scenario.fabric, scenario.step_s
    changed_links: dict[Link, float] = {}
    unread: deque[_Step] = deque()
    # A first use compiles the audit's kernels, which must not happen while the clock runs.
    simulate(replace(scenario, steps=1), Regime(scenario), Record.blank(scenario, "", "simulated"))
    with Traffic(lab) as traffic, ThreadPoolExecutor(64) as pool, ThreadPoolExecutor(1) as serial:
        senders = _Senders(traffic, pool, fabric, offers)
        reader = _Reader(scenario, offers, record, senders, _pings(traffic, fabric, offers))
        zero_s, changes = time.monotonic(), []

        def read(until_s: float) -> None:
            while unread and unread[0].since_s + step_s + _REPORTED_S <= until_s:
                step = unread.popleft()
                sleep_until(step.since_s + step_s + _REPORTED_S)
                reader.read(step, zero_s)
                if watch:
                    watch(record, step.number)

        for number, (events, offer) in enumerate(scenario.timeline(offers)):
            since_s = zero_s + number * step_s
            sleep_until(since_s)
            for event in events:
                if isinstance(event, Move):
                    fabric = event.applied(fabric)
                else:
                    changed_links[event.link] = event.mbps
                changes.append(serial.submit(_apply, lab, event, scenario.fabric_text(fabric)))
            senders.follow(offer)
            sleep_until(since_s + step_s / 2)
            topology = fabric.topology_with(changed_links)
            unread.append(_Step(number, since_s, offer, topology, pool.submit(lab.status)))
            read(time.monotonic())
        read(math.inf)
        for change in changes:
            change.result()
        for _, transfer in senders.started:
            transfer.result()
    return record


@dataclass(frozen=True)
class _Step:
    number: int
    since_s: float
    offer: Offer
    topology: Topology
    status: Future[dict[str, Any]]


class _Senders:
    """Starts and stops iperf3 as demand changes, without holding up the clock."""

    def __init__(
        self, traffic: Traffic, pool: ThreadPoolExecutor, fabric: Fabric, offers: Offers
    ) -> None:
        self.traffic, self.pool, self.fabric, self.offers = traffic, pool, fabric, offers
        self.started: list[tuple[int, Future[Transfer]]] = []
        self._running: dict[int, tuple[tuple[float, bool, int], Future[Transfer]]] = {}

    def follow(self, offer: Offer) -> None:
        wanted = {
            pair: (float(offer.mbps[pair]), bool(offer.elastic[pair]), int(offer.flows[pair]))
            for pair in np.flatnonzero(offer.mbps).tolist()
        }
        stopping = set()
        for pair, (kind, transfer) in list(self._running.items()):
            if wanted.get(pair) != kind:
                self.pool.submit(self._stop, transfer)
                stopping.add(pair)
                del self._running[pair]
        new = {pair: kind for pair, kind in wanted.items() if pair not in self._running}
        handshake_s = _HANDSHAKE_S * any(elastic for _, elastic, _ in new.values())
        for pair, kind in new.items():
            _, elastic, _ = kind
            # A pair's old and new senders must not overlap, or the controller sees a burst.
            wait_s = max(handshake_s * (not elastic), _RELIEF_S * (pair in stopping))
            transfer = self.pool.submit(self._start, pair, *kind, wait_s)
            self._running[pair] = kind, transfer
            self.started.append((pair, transfer))

    def _start(self, pair: int, mbps: float, elastic: bool, flows: int, wait_s: float) -> Transfer:
        src, dst = (self.fabric.vms[end[pair]] for end in (self.offers.src, self.offers.dst))
        time.sleep(wait_s)
        if elastic:
            return self.traffic.tcp(
                src, dst, mbps if mbps < self.offers.greedy_mbps else None, flows
            )
        return self.traffic.udp(src, dst, mbps, flows)

    def _stop(self, transfer: Future[Transfer]) -> None:
        time.sleep(SAMPLE_S)  # for the receiver's report on the end of the step
        transfer.result().stop()


class _Reader:
    """Puts one step's measurements into the record."""

    def __init__(
        self,
        scenario: Scenario,
        offers: Offers,
        record: Record,
        senders: _Senders,
        pings: dict[int, Ping],
    ) -> None:
        self.fabric, self.offers, self.record = scenario.fabric, offers, record
        self.senders, self.pings = senders, pings
        self.auditor = Auditor(scenario, offers, record)
        vms = scenario.fabric.vms
        self.names = [(vms[a], vms[b]) for a, b in zip(offers.src, offers.dst, strict=True)]

    def read(self, step: _Step, zero_s: float) -> None:
        record, offers, status = self.record, self.offers, step.status.result()
        span = step.since_s, step.since_s + record.step_s
        delivered = np.zeros(len(offers.keys))
        for pair, transfer in self.senders.started:
            if transfer.done():
                delivered[pair] += transfer.result().mbps(*span)
        self.auditor.audit(step.number, step.offer.mbps, delivered)

        for tenant, ping in self.pings.items():
            if rtts := ping.rtts_ms(*span):
                record.tenants["delay_ms"][step.number, tenant] = statistics.median(rtts)
        listed = {(pair["src"], pair["dst"]): pair["limit_mbps"] for pair in status["pairs"]}
        limits = np.array([listed.get(names, 0.0) for names in self.names]) * (step.offer.mbps > 0)
        self.auditor.note_limits(step.number, np.bincount(offers.src, limits, len(self.fabric.vms)))
        routes, wire = self._routes(step.topology, status), Wire.of(self.fabric)
        network = FluidNetwork(step.topology, offers.src, offers.dst, routes, wire=wire)
        record.utilisation[step.number] = network.utilisation(link_load(network.paths, delivered))

        record.fallbacks = status["fallbacks"]
        if status["enforce"] != "none":
            record.solving_s.append(status["stage_s"]["allocate"])
        decisions = [d | {"clock_s": d["clock_s"] - zero_s} for d in status["decisions"]]
        record.note_decisions(decisions)

    def _routes(self, topology: Topology, status: dict[str, Any]) -> Routes:
        shares: dict[tuple[int, ...], np.ndarray] = {}
        for pair in status["pairs"]:
            hosts = tuple(
                topology.vm_host[self.fabric.vm_index[pair[end]]] for end in ("src", "dst")
            )
            for spine, share in pair["spines"].items():
                plane = self.fabric.spine_place[spine][1]
                shares.setdefault(hosts, np.zeros(topology.planes))[plane] = share
        src, dst = np.array(list(shares), np.int32).reshape(-1, 2).T
        order = np.argsort(pair_keys(src, dst))
        share = np.array(list(shares.values())).reshape(-1, topology.planes)
        return Routes(src[order], dst[order], share[order])


def _pings(traffic: Traffic, fabric: Fabric, offers: Offers) -> dict[int, Ping]:
    """Each tenant pings along its first pair, through the same shaper as that pair's traffic."""
    tenants, firsts = np.unique(fabric.topology.vm_tenant[offers.src], return_index=True)
    return {
        tenant: traffic.ping(fabric.vms[offers.src[pair]], fabric.vms[offers.dst[pair]], 0.05)
        for tenant, pair in zip(tenants.tolist(), firsts, strict=True)
    }


def _apply(lab: Lab, event: Event, fabric_text: str) -> None:
    if isinstance(event, Move):
        lab.reload(fabric_text)
    else:
        lab.link(*event.link, up=event.mbps > 0, mbps=event.mbps or None)
