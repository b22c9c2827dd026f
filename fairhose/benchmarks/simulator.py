"""The simulator at data-centre size: 288 hosts and 4,608 VMs."""

import importlib
import json
import resource
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from fairhose.errors import InputError
from fairhose.formats.document import parse_document
from fairhose.models.solvers import DEFAULT_SOLVER
from fairhose.models.workers import in_own_process
from fairhose.simulator.comparison.runs import simulated
from fairhose.simulator.scenario.files import scenario_from
from fairhose.simulator.scenario.model import Scenario
from fairhose.simulator.scenario.traces import load_matrices
from fairhose.simulator.scenario.workload_file import MAX_PAIRS

LEAVES = 24

_MINIMUMS = {"web": "600Mbps", "training": "500Mbps", "batch": "200Mbps"}


def noisy_neighbours(seconds: int, leaves: int = LEAVES) -> Scenario:
    """For the middle half of the time, a quarter of the VMs flood at twenty times their minimum."""
    workloads = {
        "requests": _random("web", 32, rate="500Mbps", variation="30%"),
        "gradients": {"tenant": "training", "pattern": "all-reduce"},
        "flood": _flood(22, seconds),
    }
    tenants = _tenants(4 * leaves, web=24, training=12, batch=12)
    return _scenario("noisy neighbours", seconds, leaves, tenants, workloads)


def replay(trace: Path, seconds: int, leaves: int = LEAVES) -> Scenario:
    """Up to three quarters of the VMs replay the trace's second half, beside the same flood.

    A VM plays one node, so a tenant's VMs are a whole number of copies of the trace's nodes.
    """
    matrices = load_matrices(trace)
    (lines, nodes, _), most_vms = matrices.shape, 144 * leaves
    if not (pairs := int(matrices[lines // 2 :].any(axis=0).sum())):
        raise InputError(f"{trace} has no traffic in its second half, which the benchmark replays")
    if nodes > most_vms:
        raise InputError(
            f"{trace}: its {nodes:,} nodes need a VM each, but --leaves {leaves} "
            f"has room for {most_vms:,}"
        )
    vms = max(4 * leaves // nodes, 1) * nodes
    room = MAX_PAIRS - 48 * leaves * 22  # less the flood's
    if not (copies := min(most_vms // vms, room // (vms // nodes * pairs))):
        raise InputError(f"{trace}: its {pairs:,} pairs are past the limit of {room:,}")
    played = {"matrices": str(trace), "lines": [lines // 2 + 1, lines], "rate": "400Mbps"}
    workloads = {
        "trace": {"tenant": "web", "pattern": "replay", **played},
        "flood": _flood(22, seconds),
    }
    tenants = _tenants(vms, web=copies) | _tenants(4 * leaves, batch=12)
    return _scenario("replay", seconds, leaves, tenants, workloads)


def without_drop_precedence(scenario: Scenario) -> Scenario:
    queues = replace(scenario.fabric.queues, drop_precedence=False)
    return replace(scenario, fabric=replace(scenario.fabric, queues=queues))


@dataclass(frozen=True)
class SimulationCost:
    pairs: int
    loop_s: float  # the traffic, the fabric, the audit and the control loop
    gate_s: float
    memory_mib: float  # the peak, above that after a tiny run


def cost(density: int, seconds: int, gate: bool, leaves: int = LEAVES) -> SimulationCost:
    """Of 10,368 times `density` pairs, in a fresh process so that its memory is its own."""
    return in_own_process(partial(_cost, density, seconds, gate, leaves))


def _cost(density: int, seconds: int, gate: bool, leaves: int) -> SimulationCost:
    if gate:
        importlib.import_module("fairhose.models.delay.predictor")  # torch takes seconds to load
    simulated(_dense(1, 8, gate, leaves=2), DEFAULT_SOLVER)  # and the kernels a moment
    before_mib, scenario = _peak_mib(), _dense(density, seconds, gate, leaves)
    began_s = time.perf_counter()
    record = simulated(scenario, DEFAULT_SOLVER)
    loop_s = time.perf_counter() - began_s - record.gate_s
    return SimulationCost(
        len(scenario.offers().keys), loop_s, record.gate_s, _peak_mib() - before_mib
    )


def _dense(density: int, seconds: int, gate: bool, leaves: int) -> Scenario:
    workloads = {
        "requests": _random("web", 3 * density, rate="500Mbps", variation="30%"),
        "gradients": _random("training", density),
        "flood": _flood(2 * density, seconds),
    }
    tenants = _tenants(16 * leaves, web=6, training=3, batch=3)
    return _scenario("dense", seconds, leaves, tenants, workloads, gate)


def _peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _tenants(vms: int, **copies: int) -> dict[str, Any]:
    return {
        name: {"copies": count, "vms": vms, "min": _MINIMUMS[name], "max": "4Gbps"}
        for name, count in copies.items()
    }


def _random(tenant: str, peers: int, **keys: str) -> dict[str, Any]:
    return {"tenant": tenant, "pattern": "random", "peers": peers, **keys}


def _flood(peers: int, seconds: int) -> dict[str, Any]:
    span = {"start": f"{seconds // 4}s", "stop": f"{seconds - seconds // 4}s"}
    return _random("batch", peers, protocol="udp", rate="4Gbps", **span)


def _scenario(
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
