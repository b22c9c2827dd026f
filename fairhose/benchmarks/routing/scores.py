"""Predictions against the delays that a lab measured, from the same input that the gate gives."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import get_args

import numpy as np

from fairhose.benchmarks.routing.delays import BUSY, Kind, Measurements, Run
from fairhose.benchmarks.routing.trials import vms_of
from fairhose.controller.routing.gate import what_if
from fairhose.controller.routing.gate.queues import FabricQueues, Routed
from fairhose.errors import InputError, errors_at
from fairhose.fabric.demands import pair_of
from fairhose.fabric.files import parse_fabric
from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Demands, Floats
from fairhose.queueing.network import Flows, Network, offered_load
from fairhose.queueing.simulation import packets_per_s, simulate
from fairhose.reports.terminal import show
from fairhose.simulator.local_models import predict_locally

Method = Callable[[Network, Flows], Floats]  # each flow's delay in seconds

DIFFERENT = 1.2  # two delays are compared where one is this many times the other

_SIMULATED_PACKETS = 400_000
_HEADS = ("traffic", "method", "median\nerror", "90th", "better\nrouting", "better for\na pair")


def by_utilisation(network: Network, flows: Flows) -> Floats:
    """The M/D/1 wait at each link's load, summed over the path."""
    load = np.minimum(offered_load(network, flows), 0.99)
    wait_s = load / (2 * (1 - load)) * flows.size_bits.max() / network.rate_bps
    return flows.sum_over_path(wait_s[flows.path_links])


def by_simulation(network: Network, flows: Flows) -> Floats:
    return simulate(network, flows, _SIMULATED_PACKETS / packets_per_s(flows)).delay_s


METHODS: dict[str, Method] = {
    "delay model": lambda network, flows: predict_locally(network, [flows])[0].delay_s,
    "utilisation rule": by_utilisation,
    "packet simulator": by_simulation,
}


@dataclass(frozen=True)
class Score:
    combinations: int
    errors: Floats  # relative, of each pair whose fullest link is busy
    routings: list[bool]  # for two routings of one load: whether it picked the lower mean delay
    pairs: list[bool]  # the same, by the delay of each single pair


def print_scores(measurements: Measurements, source: str) -> None:
    rows, counts = [], {}
    for kind in get_args(Kind):
        for name, method in METHODS.items():
            found = score(measurements, kind, method, source)
            if len(found.errors):
                errors = (f"{error:.1%}" for error in np.percentile(found.errors, [50, 90]))
                picks = (f"{sum(p)} of {len(p)}" for p in (found.routings, found.pairs))
                rows.append((kind, name, *errors, *picks))
            counts[kind] = f"{kind}: {found.combinations} combinations, {len(found.errors)} delays"
    print(f"{source}\nOn links at 70-95% load, {'; '.join(counts.values())}")
    show("Predicted against measured delay", _HEADS, rows, names=2)


def score(measurements: Measurements, kind: Kind, method: Method, source: str) -> Score:
    """Measured delays are net of the lab's idle delay."""
    combinations, errors, routings, pairs = 0, list[float](), list[bool](), list[bool]()
    for number, series in enumerate(measurements.series):
        if series.traffic != kind:
            continue
        place = f"{source}: series.{number}"
        fabric = parse_fabric(series.fabric, f"{place}.fabric").emulated()
        queues = FabricQueues(fabric, fabric.topology)
        seen: list[tuple[int, dict[str, Floats], Floats]] = []
        for run in series.runs:
            with errors_at(place):
                routed = _routed(fabric, queues, run)
            flows, timed = routed.flows, [pair for pair in run.pairs if pair.delay_ms]
            rows = [run.pairs.index(pair) for pair in timed]
            measured = np.maximum([(pair.delay_ms or 0) - run.idle_ms for pair in timed], 1e-3)
            both = np.column_stack([measured, 1e3 * method(queues.network, flows)[rows]])
            load = offered_load(queues.network, flows)[flows.path_links]
            fullest = np.maximum.reduceat(load, flows.path_start[:-1])[rows]
            busy = (fullest >= BUSY[0]) & (fullest <= BUSY[1])
            errors += np.abs(both[busy, 1] / both[busy, 0] - 1).tolist()
            mean = np.average(both, axis=0, weights=[pair.mbps for pair in timed])
            seen.append((run.load, {p.tenant: d for p, d in zip(timed, both, strict=True)}, mean))
        combinations += len(seen)
        for one, other in itertools.combinations(seen, 2):
            if one[0] == other[0]:
                routings += _picks(one[2], other[2])
                for name in one[1].keys() & other[1].keys():
                    pairs += _picks(one[1][name], other[1][name])
    return Score(combinations, np.array(errors), routings, pairs)


def _routed(fabric: Fabric, queues: FabricQueues, run: Run) -> Routed:
    """Every pair is pinned, so the flows follow the order of the run's pairs."""
    if len({pair.tenant for pair in run.pairs}) < len(run.pairs):
        raise InputError("a run may name each tenant only once")
    src, dst = np.array([pair_of(fabric, *vms_of(p.tenant)) for p in run.pairs], np.int32).T
    demands = Demands(src, dst, np.array([pair.mbps for pair in run.pairs]))
    state = what_if.stated(fabric, demands, [(*vms_of(p.tenant), p.spine) for p in run.pairs])
    routed = queues.routed(demands, np.array([not p.delay_ms for p in run.pairs]), state.routes)
    if (
        len(routed.flows) > len(run.pairs)
        or routed.cut_off.any()
        or not any(pair.delay_ms for pair in run.pairs)
    ):
        raise InputError(
            "a run needs one working spine for each pair of hosts, and a measured delay"
        )
    return routed


def _picks(one: Floats, other: Floats) -> list[bool]:
    """Each is a measured and a predicted delay. Nothing, if the measured ones are too close."""
    if max(one[0], other[0]) <= DIFFERENT * min(one[0], other[0]):
        return []
    return [bool(np.sign(one[0] - other[0]) == np.sign(one[1] - other[1]))]
