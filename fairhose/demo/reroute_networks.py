"""Where the demo's second act plays: on real switches, or on the packet simulator."""

import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from fairhose.benchmarks.routing.trials import fabric_text, tenant, vms_of
from fairhose.client import Client
from fairhose.controller import loop
from fairhose.controller.api.remote_routing import RemoteRouting
from fairhose.controller.demand.estimates import Usage
from fairhose.controller.routing.changes import Move, proposal
from fairhose.controller.routing.gate.queues import FRAME_BITS, FabricQueues
from fairhose.controller.routing.steering import RouteRequest, Steering
from fairhose.fabric.files import parse_fabric
from fairhose.fabric.keys import pair_keys
from fairhose.queueing.simulation import Measurement, simulate
from fairhose.simulator.gate_models import served_models
from fairhose.simulator.lab.datagrams import Datagrams
from fairhose.simulator.lab.handle import Lab
from fairhose.simulator.lab.traffic import Traffic

SPINE_MBPS, VOICE_MBPS, OBJECTIVE_MS = 5, 1.5, 3
TENANTS = {
    "backup": tenant("host1", "host3", 1, 10),
    "batch": tenant("host2", "host3", 1, 10),
    "voice": tenant("host2", "host4", 4, 10, delay_objective=f"{OBJECTIVE_MS}ms"),
}
FABRIC = fabric_text(
    TENANTS,
    spines=["spine1", "spine2", "spine3"],
    spine_link=f"{SPINE_MBPS}Mbps",
    queues={"burst_bytes": 100},
)


class Stage(Protocol):
    """Times are seconds since the traffic began."""

    def now_s(self) -> float: ...

    def propose(self, moves: Sequence[Move], force: bool) -> list[dict[str, Any]]:
        """As `fairhose route propose`: the decisions, the best last."""

    def measure(self, since_s: float, until_s: float) -> tuple[list[float], float | None]:
        """Each tenant's Mbit/s and voice's mean one-way delay in ms, once that span has passed."""


@contextmanager
def emulated(server: str) -> Iterator[Stage]:
    with (
        Lab.start(FABRIC, server=server, options=["--no-reroute"]) as lab,
        Traffic(lab) as traffic,
        Datagrams(lab) as datagrams,
    ):
        yield _Emulated(lab, traffic, datagrams)


@contextmanager
def simulated(server: str) -> Iterator[Stage]:
    with Client(server) as client:
        yield _Simulated(Steering(served_models(client, loop.Policy()), reroute=False))


class _Emulated:
    def __init__(self, lab: Lab, traffic: Traffic, datagrams: Datagrams) -> None:
        self.lab = lab
        self.calls = datagrams.poisson(*vms_of("voice"), VOICE_MBPS)
        self.transfers = [traffic.tcp(*vms_of(name)) for name in ("backup", "batch")]
        self.began_s = time.monotonic()

    def now_s(self) -> float:
        return time.monotonic() - self.began_s

    def propose(self, moves: Sequence[Move], force: bool) -> list[dict[str, Any]]:
        with self.lab.controller() as controller:
            return RemoteRouting(controller).propose(moves, force)

    def measure(self, since_s: float, until_s: float) -> tuple[list[float], float | None]:
        span = self.began_s + since_s, self.began_s + until_s
        delays = self.calls.delays_ms(*span)
        mbps = [transfer.mbps(*span) for transfer in self.transfers]
        mbps.append(len(delays) * FRAME_BITS / 1e6 / (until_s - since_s))
        return mbps, statistics.fmean(delays) if delays else None


class _Simulated:
    """The real loop and gate. Each second's packets are simulated under that second's limits."""

    def __init__(self, steering: Steering) -> None:
        self.steering, self.fabric = steering, parse_fabric(FABRIC)
        self.state = loop.State.start(self.fabric.topology)
        self.queues = FabricQueues(self.fabric, self.fabric.topology)
        src, dst = np.array([[self.fabric.vm_index[vm] for vm in vms_of(t)] for t in TENANTS]).T
        self.keys = pair_keys(src, dst)
        self.wanted_mbps = np.array([np.inf, np.inf, VOICE_MBPS])
        self.limit_mbps = self.fabric.topology.vm_min[src]
        self.seconds: list[Measurement] = []

    def now_s(self) -> float:
        return float(len(self.seconds))

    def propose(self, moves: Sequence[Move], force: bool) -> list[dict[str, Any]]:
        request = RouteRequest(partial(proposal, moves=moves) if moves else None, force)
        self.steering.ask(request, self.fabric, self.state, self.now_s())
        while not request.answer.done():
            self._interval()
        return [vars(decision) for decision in request.answer.result()]

    def measure(self, since_s: float, until_s: float) -> tuple[list[float], float | None]:
        while self.now_s() < until_s:
            self._interval()
        seconds = self.seconds[round(since_s) : round(until_s)]
        packets = np.array([second.delivered for second in seconds])
        delay_s = np.average([second.delay_s[-1] for second in seconds], weights=packets[:, -1])
        return (packets.mean(axis=0) * FRAME_BITS / 1e6).tolist(), 1e3 * float(delay_s)

    def _interval(self) -> None:
        steering, models, now_s = self.steering, self.steering.models, self.now_s()
        sent = np.minimum(self.wanted_mbps, self.limit_mbps)
        seen = loop.observe(self.state, Usage(self.keys, sent, 0 * sent, self.limit_mbps))
        before = steering.before_plan(self.fabric, seen, now_s)
        self.state = loop.replan(before, models.allocator, models.policy)
        steering.after_plan(self.fabric, before, self.state, now_s)

        self.limit_mbps = self.state.limits.mbps
        sent = np.minimum(self.wanted_mbps, self.limit_mbps)
        demands = replace(self.state.estimates.demands(), mbps=sent)
        flows = self.queues.routed(demands, sent < self.wanted_mbps, self.state.routes).flows
        self.seconds.append(simulate(self.queues.network, flows, 1, warm_up_s=2, seed=int(now_s)))
