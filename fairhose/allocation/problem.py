"""One interval's allocation problem as arrays. Rates are Mbit/s."""

from dataclasses import dataclass, fields, replace

import numpy as np

from fairhose.allocation import kernels
from fairhose.allocation.answer import Objective, checked_objective
from fairhose.allocation.checks import (
    checked_demands,
    checked_overhead,
    checked_routes,
    checked_topology,
)
from fairhose.allocation.floors import hose_floors, split_minimums
from fairhose.allocation.overhead import charged_paths, with_room_for_overhead
from fairhose.errors import InputError
from fairhose.fabric.paths import Paths, trace_paths
from fairhose.fabric.topology import Demands, Floats, Indices, Routes, Topology

BIT_PER_SECOND = 1e-6
ROUNDING = 1e-9  # relative
_FLOOR_TOLERANCES = (1e-6, 3e-3)
_BEST_EFFORT_WEIGHT = 0.25  # of a VM with no minimum, relative to the smallest minimum


@dataclass(frozen=True, eq=False)
class Problem:
    """Choose `floor <= rate <= demand` with `link_load(rate) <= capacity`."""

    topology: Topology
    src: Indices  # [pairs]
    dst: Indices  # [pairs]
    demand: Floats  # [pairs]
    weight: Floats  # [pairs]: out + in
    share: Floats  # [pairs]: min(out, in)
    promised: Floats  # [pairs]: the floors if every link could carry them
    floor: Floats  # [pairs]
    capacity: Floats  # [links], after headroom
    spare: Floats  # [links]: what the floors leave of the capacity
    paths: Paths
    routes: Routes | None
    link_mbps: Floats  # [links]
    overhead: Floats | None = None  # [pairs]: what `paths` charge physical links beyond the rate

    @property
    def vm_min(self) -> Floats:
        return self.topology.vm_min

    @property
    def first_physical(self) -> int:
        """The links before this one stand for the VMs' maximums."""
        return 2 * len(self.vm_min)

    def link_load(self, per_pair: Floats) -> Floats:
        """For each link, the sum over its pairs of value times fraction."""
        return kernels.link_load(self.paths, _vector(per_pair, len(self.demand), "pair"))

    def path_min(self, per_link: Floats) -> Floats:
        """For each pair, the least value among the links that it crosses."""
        return kernels.path_min(self.paths, _vector(per_link, len(self.capacity), "link"), False)

    def value(self, rate: Floats, objective: Objective) -> float:
        """The objective. Under `fair`, a pair without a rate counts as one bit per second."""
        rate = _vector(rate, len(self.demand), "pair")
        if checked_objective(objective) == "throughput":
            return float(rate.sum())
        return float((self.weight * np.log(np.maximum(rate, BIT_PER_SECOND))).sum())

    def shortfall_mbps(self, rate: Floats) -> float:
        """How far the pairs together fall below the floors that they were promised."""
        if self.floor is self.promised:
            return 0.0
        return float(np.maximum(self.promised - rate, 0).sum())


def build_problem(
    topology: Topology,
    demands: Demands,
    routes: Routes | None = None,
    headroom: float = 0.0,
    earlier: Problem | None = None,
) -> Problem:
    """Pairs keep their order. `headroom` of each physical link stays free unless floors need it.

    The paths of an `earlier` problem are used again if its topology, pairs and routes are these.
    """
    if not 0 <= headroom < 1:
        raise InputError(f"headroom is {headroom}, but must be at least 0 and below 1")
    topology = checked_topology(topology).with_finite_maximums()
    demands = checked_demands(demands, topology)
    if earlier and _has_paths_of(earlier, topology, demands, routes):
        routes, paths, link_mbps = earlier.routes, earlier.paths, earlier.link_mbps
    else:
        routes = routes and checked_routes(routes, topology)
        paths, link_mbps = trace_paths(topology, demands, routes)

    pairs = demands.src.view(np.uint32), demands.dst.view(np.uint32), demands.mbps
    share, weight = split_minimums(*pairs, topology.vm_min, _vm_weights(topology.vm_min))
    tolerance = tolerance_for(len(share), *_FLOOR_TOLERANCES)
    promised = hose_floors(*pairs, share, topology.vm_min, tolerance)
    floor, floor_load = _fit_floors(paths, promised, link_mbps)

    capacity = link_mbps.copy()
    capacity[2 * len(topology.vm_max) :] *= 1 - headroom
    capacity = np.maximum(capacity, np.minimum(floor_load, link_mbps))
    return Problem(
        topology=topology,
        src=demands.src,
        dst=demands.dst,
        demand=demands.mbps,
        weight=weight,
        share=share,
        promised=promised,
        floor=floor,
        capacity=capacity,
        spare=np.maximum(capacity - floor_load, 0),
        paths=paths,
        routes=routes,
        link_mbps=link_mbps,
    )


def with_overhead(problem: Problem, overhead: Floats | None) -> Problem:
    """The problem in which each pair loads physical links by `1 + overhead` times its rate.

    A floor shrinks if its own overhead does not fit beside all floors and the headroom.
    """
    if overhead is None:
        return problem
    overhead, first = checked_overhead(overhead, len(problem.demand)), problem.first_physical
    floor = with_room_for_overhead(problem.paths, problem.floor, overhead, problem.spare, first)
    paths = charged_paths(problem.paths, overhead, first)
    spare = np.maximum(problem.capacity - kernels.link_load(paths, floor), 0)
    return replace(problem, floor=floor, spare=spare, paths=paths, overhead=overhead)


def tolerance_for(pairs: int, small: float, large: float) -> float:
    """Small problems are solved more exactly: it costs little, and one pair's error shows."""
    return min(max(large * pairs / 50_000, small), large)


def _has_paths_of(
    problem: Problem, topology: Topology, demands: Demands, routes: Routes | None
) -> bool:
    return (
        problem.overhead is None
        and np.array_equal(problem.src, demands.src)
        and np.array_equal(problem.dst, demands.dst)
        and _alike(problem.topology, topology)
        and _alike(problem.routes, routes)
    )


def _alike(one: Topology | Routes | None, other: Topology | Routes | None) -> bool:
    if one is None or other is None:
        return one is other
    columns = ((getattr(one, field.name), getattr(other, field.name)) for field in fields(one))
    return all(a is b or np.array_equal(a, b) for a, b in columns)


def _vm_weights(vm_min: Floats) -> Floats:
    guaranteed = vm_min > 0
    if guaranteed.all():
        return vm_min
    least = vm_min[guaranteed].min() if guaranteed.any() else 1.0
    return np.where(guaranteed, vm_min, least * _BEST_EFFORT_WEIGHT)


def _fit_floors(paths: Paths, promised: Floats, link_mbps: Floats) -> tuple[Floats, Floats]:
    """Floors that the links can carry, and their load."""
    load = kernels.link_load(paths, promised)
    if (load <= link_mbps * (1 + ROUNDING)).all():
        return promised, load
    # Pairs that are cut off go first, so that they do not shrink the floors of others.
    floor = promised * (kernels.path_min(paths, link_mbps, False) > 0)
    load = kernels.link_load(paths, floor)
    fits = np.divide(link_mbps, load, out=np.ones(len(load)), where=load > link_mbps)
    floor *= kernels.path_min(paths, fits, False)
    return floor, kernels.link_load(paths, floor)


def _vector(values: Floats, size: int, item: str) -> Floats:
    if np.shape(values) != (size,):
        raise InputError(f"expected one value per {item} ({size}), got shape {np.shape(values)}")
    return np.require(values, np.float64, ("C", "A", "W"))
