"""The simulator's time and memory at data-centre size: 288 hosts and 4,608 VMs."""

import importlib
import json
import resource
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from fairhose.allocation.answer import DEFAULT_SOLVER
from fairhose.formats.document import parse_document
from fairhose.models.workers import in_own_process
from fairhose.reports.terminal import show
from fairhose.simulator.comparison.runs import simulated
from fairhose.simulator.scenario.files import scenario_from
from fairhose.simulator.scenario.model import Scenario

_MINIMUMS = {"web": "600Mbps", "training": "500Mbps", "batch": "200Mbps"}
_HEADS = ("pairs", "real time", "MiB", "more pairs", "more time", "more memory")


@dataclass(frozen=True)
class SimulationCost:
    pairs: int
    took_s: float
    memory_mib: float  # the peak, above that after a tiny run


def run(seconds: int, leaves: int) -> None:
    """Each size has a process of its own, so that its peak memory is its own."""
    costs = [in_own_process(partial(_cost, each, seconds, False, leaves)) for each in (1, 10, 100)]
    rows = []
    for before, now in zip([None, *costs], costs, strict=False):
        growth = ["-"] * 3
        if before:
            sizes = ((c.pairs, c.took_s, max(c.memory_mib, 1)) for c in (now, before))
            growth = [f"{new / old:.1f}x" for new, old in zip(*sizes, strict=True)]
        speed, memory = f"{seconds / now.took_s:.1f}x", f"{now.memory_mib:.0f}"
        rows.append((f"{now.pairs:,}", speed, memory, *growth))
    show(f"{12 * leaves} hosts, {192 * leaves:,} VMs, {seconds} s", _HEADS, rows)
    gated = in_own_process(partial(_cost, 10, seconds, True, leaves))
    slower = gated.took_s / costs[1].took_s
    print(f"With the routing gate on, {gated.pairs:,} pairs take {slower:.1f}x as long.")


def _cost(density: int, seconds: int, gate: bool, leaves: int) -> SimulationCost:
    """Of 432 times `density` pairs for each leaf."""
    if gate:
        importlib.import_module("fairhose.models.delay.predictor")  # torch takes seconds to load
    simulated(_dense(1, 8, gate, leaves=2), DEFAULT_SOLVER)  # and the kernels a moment
    before_mib, scenario = _peak_mib(), _dense(density, seconds, gate, leaves)
    began_s = time.perf_counter()
    simulated(scenario, DEFAULT_SOLVER)
    took_s = time.perf_counter() - began_s
    return SimulationCost(len(scenario.offers().keys), took_s, _peak_mib() - before_mib)


def _dense(density: int, seconds: int, gate: bool, leaves: int) -> Scenario:
    workloads = {
        "requests": random_peers("web", 3 * density, rate="500Mbps", variation="30%"),
        "gradients": random_peers("training", density),
        "flood": flood(2 * density, seconds),
    }
    tenants = tenants_of(16 * leaves, web=6, training=3, batch=3)
    return scenario_of("dense", seconds, leaves, tenants, workloads, gate)


def _peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def tenants_of(vms: int, **copies: int) -> dict[str, Any]:
    return {
        name: {"copies": count, "vms": vms, "min": _MINIMUMS[name], "max": "4Gbps"}
        for name, count in copies.items()
    }


def random_peers(tenant: str, peers: int, **keys: str) -> dict[str, Any]:
    return {"tenant": tenant, "pattern": "random", "peers": peers, **keys}


def flood(peers: int, seconds: int) -> dict[str, Any]:
    span = {"start": f"{seconds // 4}s", "stop": f"{seconds - seconds // 4}s"}
    return random_peers("batch", peers, protocol="udp", rate="4Gbps", **span)


def scenario_of(
    title: str,
    seconds: int,
    leaves: int,
    tenants: dict[str, Any],
    workloads: dict[str, Any],
    gate: bool = False,
) -> Scenario:
    sizes = {"spines": 12, "leaves": leaves, "hosts_per_leaf": 12}
    fabric = sizes | {"host_link": "10Gbps", "spine_link": "10Gbps", "tenants": tenants}
    document = {"duration": f"{seconds}s", "seed": 1, "reroute": gate, "generate": fabric}
    text = json.dumps(document | {"workloads": workloads}, ensure_ascii=False)
    return scenario_from(parse_document(text, title), Path())
