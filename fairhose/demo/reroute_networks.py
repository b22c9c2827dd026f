"""Where the demo's change of route runs: on real switches, or on the packet simulator.

Times are seconds since the traffic began. `measure` returns once its span has passed, and `propose`
answers as `fairhose route propose` does: with the decisions, the best last.
"""

import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fairhose.client import Client
from fairhose.controller import loop
from fairhose.controller.demand.estimates import Usage
from fairhose.controller.inference import served_models
from fairhose.controller.routing.changes import Move, proposal
from fairhose.controller.routing.gate.queues import FabricQueues
from fairhose.controller.routing.steering import RouteRequest, Steering
from fairhose.fabric.files import load_fabric
from fairhose.fabric.keys import pair_keys
from fairhose.queueing.simulation import Measurement, simulate
from fairhose.simulator.lab.datagrams import Datagrams
from fairhose.simulator.lab.handle import Lab
from fairhose.simulator.lab.traffic import Traffic

FABRIC = Path(__file__).with_name("hot-spine.yaml")
PAIRS = {tenant: (f"{tenant}-1", f"{tenant}-2") for tenant in ("backup", "batch", "voice")}
VOICE_MBPS = 1.5

Reading = tuple[list[float], float | None]  # each tenant's Mbit/s, and voice's mean delay in ms


class _Emulated:
    def __init__(self, lab: Lab, traffic: Traffic, datagrams: Datagrams) -> None:
        self.lab = lab
        self.calls = datagrams.poisson(*PAIRS["voice"], VOICE_MBPS)
        self.transfers = [traffic.tcp(*PAIRS[name]) for name in ("backup", "batch")]
        self.began_s = time.monotonic()

    def now_s(self) -> float:
        return time.monotonic() - self.began_s

    def propose(self, moves: Sequence[Move], force: bool) -> list[dict[str, Any]]:
        with self.lab.controller() as controller:
            return controller.propose(moves, force)

    def measure(self, since_s: float, until_s: float) -> Reading:
        span = self.began_s + since_s, self.began_s + until_s
        delays = self.calls.delays_ms(*span)
        mbps = [transfer.mbps(*span) for transfer in self.transfers]
        mbps.append(len(delays) * 8 * self.lab.fabric.frame_bytes / 1e6 / (until_s - since_s))
        return mbps, statistics.fmean(delays) if delays else None


class _Simulated:
    """The real loop and gate. Each second's packets are simulated under that second's limits."""

    def __init__(self, steering: Steering) -> None:
        self.steering, self.fabric = steering, load_fabric(FABRIC).emulated()
        self.state = loop.State.start(self.fabric.topology)
        self.queues = FabricQueues(self.fabric, self.fabric.topology)
        vms = [[self.fabric.vm_index[vm] for vm in pair] for pair in PAIRS.values()]
        src, dst = np.array(vms).T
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

    def measure(self, since_s: float, until_s: float) -> Reading:
        while self.now_s() < until_s:
            self._interval()
        seconds = self.seconds[round(since_s) : round(until_s)]
        packets = np.array([second.delivered for second in seconds])
        delay_s = np.average([second.delay_s[-1] for second in seconds], weights=packets[:, -1])
        return (packets.mean(axis=0) * self.queues.frame_bits / 1e6).tolist(), 1e3 * float(delay_s)

    def _interval(self) -> None:
        steering, models, now_s = self.steering, self.steering.models, self.now_s()
        sent = np.minimum(self.wanted_mbps, self.limit_mbps)
        seen = loop.observe(self.state, Usage(self.keys, sent, 0 * sent, self.limit_mbps))
        self.state = loop.step(self.fabric, seen, models.allocator, models.policy, steering, now_s)

        self.limit_mbps = self.state.limits.mbps
        sent = np.minimum(self.wanted_mbps, self.limit_mbps)
        demands = replace(self.state.estimates.demands(), mbps=sent)
        flows = self.queues.routed(demands, sent < self.wanted_mbps, self.state.routes).flows
        self.seconds.append(simulate(self.queues.network, flows, 1, warm_up_s=2, seed=int(now_s)))


Testbed = _Emulated | _Simulated


@contextmanager
def start(server: str, simulated: bool) -> Iterator[Testbed]:
    if simulated:
        with Client(server) as client:
            yield _Simulated(Steering(served_models(client, loop.Policy()), reroute=False))
    else:
        lab = Lab.start(FABRIC, server=server, options=["--no-reroute"])
        with lab, Traffic(lab) as traffic, Datagrams(lab) as datagrams:
            yield _Emulated(lab, traffic, datagrams)
