"""Problems unlike those that the GNN was trained on."""

import numpy as np
from hypothesis import strategies as st

from fairhose.fabric.demands import demands_by_name
from fairhose.fabric.files import parse_fabric
from fairhose.fabric.generate import GeneratedFabric
from fairhose.fabric.topology import Demands, Routes, Topology


def named(text, **mbps):
    """A fabric file's text, and demands given as `src_dst=rate`."""
    fabric = parse_fabric(text)
    pairs = {tuple(pair.split("_")): rate for pair, rate in mbps.items()}
    return GeneratedFabric(fabric.topology, demands_by_name(fabric, pairs))


@st.composite
def small_samples(draw, failures=False):
    """Up to three tiers, with rates over twelve decades. Without failures the minimums fit."""

    def array(items, *shape):
        size = int(np.prod(shape))
        return np.array(draw(st.lists(items, min_size=size, max_size=size))).reshape(shape)

    vms, hosts, leaves = draw(st.integers(2, 10)), draw(st.integers(1, 5)), draw(st.integers(1, 4))
    pods, planes = draw(st.integers(1, 2)), draw(st.integers(1, 3))
    rates = st.sampled_from([1.0, 10.0, 10.0]) | st.floats(-5, 7).map(lambda power: 10**power)
    maybe = st.one_of(rates, rates, rates, st.just(0.0))
    vm_min = array(maybe, vms)

    def links(*shape):
        return array(maybe, *shape) + (0 if failures else vm_min.sum() + 1e-5)

    topology = Topology(
        vm_host=array(st.integers(0, hosts - 1), vms).astype(np.int32),
        vm_tenant=np.zeros(vms, np.int32),
        vm_min=vm_min,
        vm_max=vm_min + array(maybe, vms),
        host_leaf=array(st.integers(0, leaves - 1), hosts).astype(np.int32),
        host_mbps=links(hosts),
        leaf_pod=array(st.integers(0, pods - 1), leaves).astype(np.int32),
        uplink_mbps=links(leaves, planes),
        core_mbps=links(pods, planes),
    )

    def pairs(among, most):
        every = [(a, b) for a in range(among) for b in range(among) if a != b]
        chosen = draw(st.permutations(every))[: draw(st.integers(0, most))]
        return np.array(chosen, np.int32).reshape(-1, 2).T.copy()

    src, dst = pairs(vms, 30)
    routes = None
    if draw(st.booleans()):
        ends = pairs(hosts, 12)
        share = array(st.sampled_from([0.0, 0.0, 1.0, 3.0]), ends.shape[1], planes)
        share[~share.any(axis=1), 0] = 1
        routes = Routes(*ends, share / share.sum(axis=1, keepdims=True))
    return GeneratedFabric(
        topology, Demands(src, dst, array(maybe, len(src)).astype(float)), routes
    )


def odd_files(seed):
    """The `fabric` and `tenants` of a leaf-spine fabric file, and rows of demands.

    From one host to hundreds, one tenant to a hundred, minimums that differ 8,000-fold or book a
    link in full, and demands from a kilobit to a terabit.
    """
    rng = np.random.default_rng(seed)
    leaves, rack = rng.choice([1, 2, 3, 8, 20]), rng.choice([1, 2, 3, 8, 16])
    racks = rng.integers(1, 2 * rack + 1, leaves) if rng.random() < 0.5 else np.full(leaves, rack)
    host_leaf, hosts = np.repeat(np.arange(leaves), racks), racks.sum()
    tenants = rng.choice([1, 2, 3, 6, 20, 100])
    vms = max(2 * tenants, min(hosts * rng.choice([1, 2, 4, 16, 40]), 1500))
    sizes = 2 + rng.multinomial(vms - 2 * tenants, rng.dirichlet([rng.choice([0.3, 3])] * tenants))
    tenant, order = np.repeat(np.arange(tenants), sizes), np.arange(vms)
    host = rng.choice([rng.integers(hosts, size=vms), order * hosts // vms, order % hosts])
    link, spines = rng.choice([50.0, 1000, 25_000, 400_000]), rng.choice([1, 2, 4, 16])
    uplinks = link * rack / np.exp(rng.uniform(-0.7, 3))

    least = np.exp(rng.uniform(0, rng.choice([0, 1, 3, 9]), tenants))
    booked = least.max() / link / 10
    for node, mbps in ((host, link), (host_leaf[host], uplinks)):
        inside = np.zeros((node.max() + 1, tenants))
        np.add.at(inside, (node, tenant), least[tenant])
        booked = max(booked, np.minimum(inside, inside.sum(0) - inside).sum(1).max() / mbps)
    least = np.floor(least / booked * rng.choice([0.01, 0.1, 0.5, 0.999]) * 1e6).clip(1) / 1e6
    ceilings = [least * rng.uniform(1, 30, tenants), link * rng.uniform(0.05, 10, tenants)]
    most = np.maximum(least, rng.choice(ceilings))

    rows, kind, firsts = [], rng.integers(5), np.cumsum(sizes) - sizes
    for first, size, mbps in zip(firsts, sizes, np.minimum(most, link), strict=True):
        src, dst = _odd_pairs(rng, size, 12_000 / (sizes**2).sum())
        count, usual = len(src), mbps * size / len(src) * np.exp(rng.uniform(-2.3, 1.6))
        wanted = [
            np.full(count, 1e6),
            np.full(count, usual),
            10 ** rng.uniform(-3, 6, count),
            usual * rng.pareto(1.1, count) / 3,
            np.where(rng.random(count) < 0.1, usual * 20, usual / 50),
        ][kind]
        rows += zip(first + src, first + dst, wanted, strict=True)
    fabric = {
        "spines": [f"s{spine}" for spine in range(spines)],
        "spine_link": f"{uplinks / spines:f}Mbps",
        "host_link": f"{link:f}Mbps",
        "leaves": {
            f"l{n}": [f"h{h}" for h in np.flatnonzero(host_leaf == n)] for n in range(leaves)
        },
    }
    owners = {
        f"t{n}": {
            "min": f"{least[n]:f}Mbps",
            "max": f"{most[n]:f}Mbps",
            "vms": {f"v{vm}": f"h{host[vm]}" for vm in np.flatnonzero(tenant == n)},
        }
        for n in range(tenants)
    }
    return fabric, owners, [(f"v{src}", f"v{dst}", mbps) for src, dst, mbps in rows]


def _odd_pairs(rng, size, density):
    src, dst = np.nonzero(~np.eye(size, dtype=bool))
    chance = rng.random(len(src))
    patterns = [
        chance < density,
        chance < 3 / size,
        dst == 0,
        src == 0,
        (dst < 2) | (src < 2),
        (dst - src) % size == 1,
        rng.permutation(size)[src] == dst,
    ]
    kept = patterns[rng.integers(len(patterns))]
    kept[0] |= not kept.any()
    return src[kept], dst[kept]
