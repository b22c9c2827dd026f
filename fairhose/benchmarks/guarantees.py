"""Noisy neighbours in a simulated data centre, under each regime that scales to it."""

from dataclasses import replace
from pathlib import Path

from fairhose.benchmarks.simulator import flood, random_peers, scenario_of, tenants_of
from fairhose.errors import InputError
from fairhose.reports.terminal import show
from fairhose.simulator.comparison.runs import compared, simulated
from fairhose.simulator.comparison.summary import HEADS, figures_of
from fairhose.simulator.scenario.model import Scenario
from fairhose.simulator.scenario.traces import load_matrices
from fairhose.simulator.scenario.workload_file import MAX_PAIRS


def run(trace: Path | None, seconds: int, leaves: int) -> None:
    replays = [replay(trace, seconds, leaves)] if trace else []
    for scenario in noisy_neighbours(seconds, leaves), *replays:
        records = list(compared(scenario, ("none", "static", "greedy", "prices", "gnn", "oracle")))
        fabric = scenario.fabric
        plain = replace(fabric, queues=replace(fabric.queues, drop_precedence=False))
        record = simulated(replace(scenario, fabric=plain), "gnn")
        records.insert(-1, replace(record, regime="gnn, no precedence"))
        title = f"{scenario.title}, {len(scenario.offers().keys):,} pairs (simulated)"
        show(title, HEADS, (figures.cells() for figures in figures_of(records)))


def noisy_neighbours(seconds: int, leaves: int) -> Scenario:
    """For the middle half of the time, a quarter of the VMs flood at twenty times their minimum."""
    workloads = {
        "requests": random_peers("web", 32, rate="500Mbps", variation="30%"),
        "gradients": {"tenant": "training", "pattern": "all-reduce"},
        "flood": flood(22, seconds),
    }
    tenants = tenants_of(4 * leaves, web=24, training=12, batch=12)
    return scenario_of("noisy neighbours", seconds, leaves, tenants, workloads)


def replay(trace: Path, seconds: int, leaves: int) -> Scenario:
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
        "flood": flood(22, seconds),
    }
    tenants = tenants_of(vms, web=copies) | tenants_of(4 * leaves, batch=12)
    return scenario_of("replay", seconds, leaves, tenants, workloads)
