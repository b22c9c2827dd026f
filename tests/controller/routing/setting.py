"""A loop and its gate on a small fabric, with a queueing formula for a delay model."""

from functools import partial

import numpy as np

from fairhose.benchmarks.routing.trials import fabric_text, tenant, vms_of
from fairhose.controller import loop
from fairhose.controller.demand.estimates import Usage
from fairhose.controller.routing.changes import proposal
from fairhose.controller.routing.gate.evaluation import Models
from fairhose.controller.routing.placement import route_keys
from fairhose.controller.routing.steering import RouteRequest, Steering
from fairhose.fabric.files import parse_fabric
from fairhose.fabric.keys import find, pair_keys, take
from fairhose.queueing.formulas import predict_mm1k

GREEDY = np.inf
HEAVY = {"a": tenant("host1", "host3", 2), "b": tenant("host2", "host3", 2)}
THREE_TIER = {
    "pods": {
        "west": {"spines": ["spine1", "spine2"], "leaves": {"leaf1": ["host1", "host2"]}},
        "east": {
            "spines": ["spine3", "spine4"],
            "leaves": {"leaf2": ["host3"], "leaf3": ["host4"]},
        },
    },
    "super_spines": ["super1", "super2", "super3", "super4"],
    "spine_link": "20Mbps",
    "super_spine_link": "5Mbps",
}


def by_formula(network, candidates):
    return [predict_mm1k(network, flows) for flows in candidates]


class Setting:
    """`wants` holds each tenant's Mbit/s, and `lossy` what a spine secretly lets a pair send."""

    def __init__(self, tenants, wants, network=None, objective="fair", **steering):
        self.fabric = parse_fabric(fabric_text(tenants, **network or {}))
        self.wants, self.lossy, self.sent, self.now_s = wants, {}, {}, 0
        self.predictor, self.calls = by_formula, []
        self.models = Models(loop.local_rule, self._predict, loop.Policy(objective))
        self.steering = Steering(self.models, **steering)
        self.state = loop.State.of(self.fabric)
        self.frame_bytes = self.fabric.frame_bytes

    def run(self, intervals):
        index = self.fabric.vm_index
        for _ in range(intervals):
            names, limits = [t.name for t in self.fabric.tenants], self.state.limits
            src, dst = np.array([[index[vm] for vm in vms_of(name)] for name in names]).T
            keys = pair_keys(src, dst)
            limit = take(limits.mbps, *find(limits.keys, keys), limits.unlisted_mbps[src])
            most = [min([self.wants[n], *map(self._lossy, self.spines(n))]) for n in names]
            sent = np.minimum(most, limit)
            self.sent, self.now_s = dict(zip(names, sent, strict=True)), self.now_s + 1
            usage = Usage(keys, sent, 0 * sent, limit, frame_bytes=self.frame_bytes)
            self.state = loop.observe(self.state, usage)
            self.plan()
        return self

    def plan(self):
        self.state = loop.step(
            self.fabric, self.state, loop.local_rule, self.models.policy, self.steering, self.now_s
        )

    def set_links(self, changed):
        self.state = loop.with_links(self.state, self.fabric.topology_with(changed))
        self.plan()

    def ask(self, read, force=False):
        request = RouteRequest(read, force)
        self.steering.ask(request, self.fabric, self.state, self.now_s)
        self.run(1)
        return request.answer.result(0)[-1]

    def propose(self, *moves, force=False):
        return self.ask(partial(proposal, moves=moves), force)

    def spines(self, name):
        t = self.fabric.topology
        hosts = t.vm_host[[self.fabric.vm_index[vm] for vm in vms_of(name)]]
        (row,), (found,) = find(route_keys(self.state.routes), pair_keys(hosts[:1], hosts[1:]))
        shares = self.state.routes.share[row] if found else ()
        names = self.fabric.spines[t.leaf_pod[t.host_leaf[hosts[0]]]]
        return {spine: part for spine, part in zip(names, shares, strict=False) if part}

    def decided(self, *verdicts):
        return [d for d in self.steering.decisions.entries if d.verdict in verdicts]

    def _lossy(self, spine):
        return self.lossy.get(spine, np.inf)

    def _predict(self, network, candidates):
        self.calls.append(len(candidates))
        return self.predictor(network, candidates)
