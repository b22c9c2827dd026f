"""The promises and the optima from their definitions, cable by cable and pair by pair."""

from collections import Counter, defaultdict

import numpy as np
from scipy.optimize import linprog, minimize


def cables(topology, demands, routes=None):
    """The fraction of each pair on each directed cable [cables, pairs], and the cables' rates."""
    t, rows, rates = topology, defaultdict(lambda: np.zeros(len(demands.src))), {}
    listed = {}
    if routes is not None:
        ends = zip(routes.src_host, routes.dst_host, strict=True)
        listed = dict(zip(ends, routes.share, strict=True))
    for pair, vms in enumerate(zip(demands.src, demands.dst, strict=True)):
        hosts = t.vm_host[list(vms)]
        leaves = t.host_leaf[hosts]
        pods = t.leaf_pod[leaves]
        on_path = [*t.uplink_mbps[leaves], *(t.core_mbps[pods] if pods[0] != pods[1] else ())]
        narrowest = np.min(on_path, axis=0)
        narrowest += not narrowest.any()
        share = listed.get(tuple(hosts), narrowest / narrowest.sum())
        for side in range(2):
            crossed = {("vm", vms[side]): (1, t.vm_max[vms[side]])}
            if hosts[0] != hosts[1]:
                crossed["host", hosts[side]] = 1, t.host_mbps[hosts[side]]
            for tier, nodes, mbps in (("leaf", leaves, t.uplink_mbps), ("pod", pods, t.core_mbps)):
                for plane in np.flatnonzero(share * (nodes[0] != nodes[1])):
                    crossed[tier, nodes[side], plane] = share[plane], mbps[nodes[side], plane]
            for cable, (fraction, rate) in crossed.items():
                rows[side, cable][pair], rates[side, cable] = fraction, rate
    uses = np.array(list(rows.values())).reshape(len(rows), len(demands.src))
    return uses, np.array(list(rates.values()))


def assert_promises(sample, rate, minimums_fit=True):
    topology, demands = sample.topology, sample.demands
    uses, mbps = cables(topology, demands, sample.routes)
    assert ((rate >= 0) & (rate <= demands.mbps)).all()
    assert (uses @ rate <= mbps * (1 + 1e-7)).all()
    if not minimums_fit:
        return
    active = np.flatnonzero(demands.mbps > 0)
    leaving, entering = Counter(demands.src[active]), Counter(demands.dst[active])
    for pair in active:
        src, dst, wanted = demands.src[pair], demands.dst[pair], demands.mbps[pair]
        src_min, dst_min = topology.vm_min[[src, dst]] * (1 - 1e-7)
        assert rate[pair] >= min(wanted, src_min / leaving[src], dst_min / entering[dst])
        assert (
            rate[pair] >= wanted * (1 - 1e-7)
            or rate[demands.src == src].sum() >= src_min
            or rate[demands.dst == dst].sum() >= dst_min
        )


def floors_and_weights(sample):
    """`min(demand, out, in)` and `out + in`, where every pair has demand."""
    demands, vm_min = sample.demands, sample.topology.vm_min
    out, into = (vm_min[end] / np.bincount(end)[end] for end in (demands.src, demands.dst))
    return np.min([demands.mbps, out, into], axis=0), out + into


def most_throughput(sample, floor):
    uses, mbps = cables(sample.topology, sample.demands, sample.routes)
    bounds = np.c_[floor, sample.demands.mbps]
    return -linprog(-np.ones(len(floor)), uses, mbps * (1 + 1e-9), bounds=bounds).fun


def fairest(sample, floor, weight):
    """By SLSQP, which suits a few dozen pairs with positive floors."""
    uses, mbps = cables(sample.topology, sample.demands, sample.routes)
    uses, weight = uses * floor / mbps[:, None], weight / weight.sum()
    result = minimize(
        lambda times: -weight @ np.log(times),
        np.ones(len(floor)),
        jac=lambda times: -weight / times,
        bounds=[(1, most) for most in sample.demands.mbps / floor],
        constraints={"type": "ineq", "fun": lambda times: 1 - uses @ times, "jac": lambda _: -uses},
        method="SLSQP",
        options={"ftol": 1e-12, "maxiter": 1000},
    )
    assert result.success, result.message
    return result.x * floor
