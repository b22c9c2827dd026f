"""Seeded fabrics with traffic: the gPerfIsol paper's scenarios, and a much wider mix."""

import math
import re
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from fairhose.errors import InputError
from fairhose.fabric.topology import Demands, Floats, Indices, Routes, Topology

FIRST_TRAINING_SEED = 1_000_000  # benchmarks and tests stay below
_HOST_MBPS = 10_000.0


@dataclass(frozen=True, eq=False)
class GeneratedFabric:
    topology: Topology
    demands: Demands
    routes: Routes | None = None


def paper_sample(name: str, seed: int, oversubscription: float = 1.0) -> GeneratedFabric:
    """`name` is HOSTS_VMS_TENANTS, as in the paper's 32_4_6, 288_16_50 and 512_16_50.

    Tenant sizes follow a Pareto law. Half of a tenant's VMs send to the other half, many to many,
    in incast or at random, at a mean rate drawn between zero and their maximum.
    """
    hosts, per_host, tenants = _parse_size(name)
    rng = np.random.default_rng(seed)
    claim = np.minimum(1 + rng.pareto(1.5, tenants), 15)
    halves = 1 + rng.multinomial(hosts * per_host // 2 - tenants, claim / claim.sum())
    topology = _leaf_spine(rng, hosts, per_host, 2 * halves, oversubscription)
    parts = []
    for first, half in zip(2 * (np.cumsum(halves) - halves), halves, strict=True):
        src, dst = _paper_pairs(rng, half)
        volume = rng.exponential(size=len(src))
        total = rng.uniform() * topology.vm_max[first] * half
        parts.append((first + src, first + half + dst, volume * total / volume.sum()))
    return GeneratedFabric(topology, _join(parts))


def sparse_sample(hosts: int, pairs: int, seed: int) -> GeneratedFabric:
    """16 VMs a host in tenants of 64, each VM sending to a few others. It scales to any size."""
    rng = np.random.default_rng(seed)
    vms, size = hosts * 16, 64
    if vms % size or not 0 < pairs < vms * size:
        raise InputError("hosts must be a multiple of 4, with fewer than 64 pairs for each VM")
    topology = _leaf_spine(rng, hosts, 16, np.full(vms // size, size), 2.0)
    src = (np.arange(pairs) * vms // pairs).astype(np.int32)
    nth = (np.arange(pairs) - np.searchsorted(src, np.arange(vms))[src]).astype(np.int32)
    dst = src // size * size + (src + 1 + nth) % size
    mbps = rng.exponential(size=pairs)
    mbps *= (topology.vm_max * rng.uniform(size=vms // size).repeat(size) * vms / pairs / 2)[src]
    return GeneratedFabric(topology, Demands(src, dst, mbps))


def mixed_sample(seed: int, most_pairs: int = 8000) -> GeneratedFabric:
    """Any of: uneven racks and links, pods, failures, routes, packed tenants, many patterns."""
    rng = np.random.default_rng(seed)
    pairs = max(2, int(most_pairs * _log_uniform(rng, 0.003 if rng.random() < 0.2 else 0.2, 1)))
    vms = max(4, int(pairs / _log_uniform(rng, 1, min(30, math.sqrt(pairs) / 2 + 1))))
    topology = _mixed_topology(rng, vms, pairs)
    demands = _mixed_demands(rng, topology, pairs)
    routed = topology.planes > 1 and rng.random() < 0.2
    routes = _random_routes(rng, topology, demands) if routed else None
    return GeneratedFabric(topology, demands, routes)


def drift(demands: Demands, fraction: float, rng: Generator) -> Demands:
    """The next interval: `fraction` of the demands are drawn again around their old values."""
    changed = rng.random(len(demands.mbps)) < fraction
    factor = np.where(changed, rng.exponential(size=len(changed)), 1)
    return replace(demands, mbps=demands.mbps * factor)


def _parse_size(name: str) -> tuple[int, int, int]:
    match = re.fullmatch(r"([1-9]\d{0,3})_([1-9]\d?)_([1-9]\d{0,4})", name)
    if not match or 2 * int(match[3]) > int(match[1]) * int(match[2]):
        raise InputError(f"{name!r} is not HOSTS_VMS_TENANTS with two VMs a tenant, like 288_16_50")
    hosts, per_host, tenants = map(int, match.groups())
    if (hosts * per_host) ** 2 > 2e7 * tenants:
        raise InputError(f"{name!r} would have too many pairs: use more tenants or fewer VMs")
    return hosts, per_host, tenants


def _leaf_spine(
    rng: Generator, hosts: int, per_host: int, sizes: np.ndarray, oversubscription: float
) -> Topology:
    """As built from switches of 2n ports: n spines, and up to 2n leaves of n hosts."""
    spines = math.ceil(math.sqrt(hosts / 2))
    leaves = math.ceil(hosts / spines)
    slots = rng.permutation(hosts * per_host)[: sizes.sum()]
    return Topology(
        vm_host=(slots // per_host).astype(np.int32),
        vm_tenant=np.arange(len(sizes), dtype=np.int32).repeat(sizes),
        vm_min=rng.choice([50.0, 100.0, 200.0], len(sizes)).repeat(sizes),
        vm_max=rng.choice([1000.0, 2000.0, 5000.0], len(sizes)).repeat(sizes),
        host_leaf=np.arange(hosts, dtype=np.int32) // spines,
        host_mbps=np.full(hosts, _HOST_MBPS),
        leaf_pod=np.zeros(leaves, np.int32),
        uplink_mbps=np.full((leaves, spines), _HOST_MBPS / oversubscription),
        core_mbps=np.zeros((1, spines)),
    )


def _paper_pairs(rng: Generator, half: int) -> tuple[np.ndarray, np.ndarray]:
    pattern = rng.choice(["many-to-many", "incast", "random"])
    receivers = math.ceil(half / 8) if pattern == "incast" else half
    src, dst = np.divmod(np.arange(half * receivers), receivers)
    kept = (rng.random(len(src)) < 0.3) | (src == dst) | (pattern != "random")
    return src[kept], dst[kept]


def _join(parts: list[tuple[np.ndarray, np.ndarray, Floats]]) -> Demands:
    src, dst, mbps = map(np.concatenate, zip(*parts, strict=True))
    return Demands(src.astype(np.int32), dst.astype(np.int32), mbps)


def _log_uniform(rng: Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _mixed_topology(rng: Generator, vms: int, pairs: int) -> Topology:
    hosts = max(2, int(vms / _log_uniform(rng, 1, 24)))
    leaves = max(1, round(math.sqrt(hosts) * _log_uniform(rng, 0.4, 1.6)))
    pods = int(rng.integers(2, 5)) if leaves >= 4 and rng.random() < 0.25 else 1
    planes = int(rng.integers(1, 5))
    uneven = rng.random(4) < 0.35
    host_leaf = _spread(rng, hosts, leaves, uneven[0])
    vm_host = _spread(rng, vms, hosts, uneven[1])
    if rng.random() < 0.7:
        rng.shuffle(vm_host)  # otherwise a tenant is packed onto neighbouring hosts
    base = _log_uniform(rng, 10, 400_000)
    host_mbps = base * rng.choice([0.4, 1, 2.5] if uneven[2] else [1.0], hosts)
    uplink = np.full((leaves, planes), base * hosts / leaves / planes / _log_uniform(rng, 0.8, 6))
    if uneven[3]:
        uplink *= rng.choice([0.5, 1, 2], (leaves, 1))
    core = np.full((pods, planes), uplink.mean() * leaves / pods / _log_uniform(rng, 1, 4))
    if planes > 1 and rng.random() < 0.25:
        uplink[rng.random(uplink.shape) < 0.12] = 0

    tenants = int(np.clip(vms * vms / pairs / _log_uniform(rng, 2, 8), 1, min(vms // 2, 200)))
    claim = np.minimum(1 + rng.pareto(rng.uniform(1, 3), tenants), 20)
    sizes = 2 + rng.multinomial(vms - 2 * tenants, claim / claim.sum())
    vm_min = np.exp(rng.normal(0, rng.choice([0.3, 0.8, 1.3, 2.5]), tenants)).repeat(sizes)
    booked = max(
        (np.bincount(vm_host, vm_min, hosts) / host_mbps).max(),
        np.bincount(host_leaf[vm_host], vm_min).max()
        / (uplink.mean() * planes + 1e-9 * base)
        / 1.5,
    )
    vm_min *= _log_uniform(rng, 0.05, 1) / booked
    most = base * _log_uniform(rng, 0.1, 2) * np.exp(rng.normal(0, 0.6, tenants))
    return Topology(
        vm_host=vm_host,
        vm_tenant=np.arange(tenants, dtype=np.int32).repeat(sizes),
        vm_min=vm_min,
        vm_max=np.maximum(most.repeat(sizes), vm_min),
        host_leaf=host_leaf,
        host_mbps=host_mbps,
        leaf_pod=_spread(rng, leaves, pods, False),
        uplink_mbps=uplink,
        core_mbps=core,
    )


def _spread(rng: Generator, items: int, bins: int, uneven: bool) -> Indices:
    """A bin for each item, in ascending order."""
    if uneven:
        odds = rng.dirichlet(np.full(bins, 2.0))
        return np.sort(rng.choice(bins, items, p=odds)).astype(np.int32)
    return (np.arange(items) * bins // items).astype(np.int32)


def _mixed_demands(rng: Generator, topology: Topology, most_pairs: int) -> Demands:
    sizes = np.bincount(topology.vm_tenant)
    density = min(1, 2 * most_pairs / (sizes**2).sum())
    pressure, spread = _log_uniform(rng, 0.2, 5), rng.uniform(0.3, 2)
    greedy = rng.choice([0, 0, 0.2, 1])
    parts = []
    for first, size in zip(np.cumsum(sizes) - sizes, sizes, strict=True):
        src, dst = _mixed_pairs(rng, size, density)
        most = topology.vm_max[first]
        mbps = rng.lognormal(0, spread, len(src))
        mbps *= pressure * rng.uniform(0.05, 1) * most * size / 2 / mbps.sum()
        mbps = np.where(rng.random(len(src)) < greedy, most, mbps)
        parts.append((first + src, first + dst, mbps))
    return _join(parts)


def _mixed_pairs(rng: Generator, size: int, density: float) -> tuple[np.ndarray, np.ndarray]:
    src, dst = np.nonzero(~np.eye(size, dtype=bool))
    chance, few = rng.random(len(src)), math.ceil(size * rng.uniform(0.02, 0.2))
    weight = np.minimum(rng.pareto(1.2, size), 30)
    patterns = [
        chance < density,  # all to all
        (src < size // 2) & (dst >= size // 2) & (chance < 2 * density),  # half to half
        (dst < few) & (chance < 4 * density),  # incast
        (src < few) & (chance < 4 * density),  # broadcast
        (dst - src) % size <= rng.integers(1, 4),  # ring
        chance < density * weight[src] * weight[dst] / weight.mean() ** 2,  # hot spots
    ]
    kept = patterns[rng.choice(6, p=[0.25, 0.3, 0.15, 0.05, 0.1, 0.15])]
    kept[0] |= not kept.any()
    return src[kept], dst[kept]


def _random_routes(rng: Generator, topology: Topology, demands: Demands) -> Routes:
    """Pins most of the host pairs that talk across leaves to a plane that is up."""
    ends = np.unique(topology.vm_host[np.stack([demands.src, demands.dst])], axis=1)
    src_leaf, dst_leaf = topology.host_leaf[ends]
    up = topology.plane_mbps(src_leaf, dst_leaf) > 0
    pinned = (src_leaf != dst_leaf) & up.any(axis=1) & (rng.random(len(up)) < 0.8)
    plane = (rng.random(up.shape) * up).argmax(axis=1)
    return Routes(ends[0, pinned], ends[1, pinned], np.eye(topology.planes)[plane[pinned]])
