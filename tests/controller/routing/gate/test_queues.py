"""What the delay model is told about a fabric."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.allocation.problem import build_problem
from fairhose.benchmarks.routing.trials import tenant
from fairhose.controller.routing import placement
from fairhose.controller.routing.gate.queues import FabricQueues
from fairhose.fabric.generate import mixed_sample
from fairhose.fabric.model import Fabric, Tenant
from fairhose.queueing.network import Scheduler, Source, offered_load
from tests.controller.routing.setting import GREEDY, HEAVY, THREE_TIER, Setting, by_formula


def asked(tenants, wants, network):
    """The network and the present flows that the gate sends with a proposal."""
    setting, seen = Setting(tenants, wants, network, reroute=False).run(12), []
    setting.predictor = lambda *request: seen.append(request) or by_formula(*request)
    setting.propose(("host1", "host3", "spine2"))
    return seen[0][0], seen[0][1][0]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_links_carry_what_the_allocator_puts_on_them(seed):
    sample = mixed_sample(seed, most_pairs=300)
    t, demands = sample.topology, sample.demands
    routes = placement.routes_for(t, demands.src, demands.dst, placement.no_routes(t.planes))
    problem = build_problem(t, demands, routes)
    fabric = Fabric(t, (), (), (), (), (Tenant("any", 1),) * (t.vm_tenant.max() + 1)).emulated()
    queues = FabricQueues(fabric, t)
    routed = queues.routed(demands, demands.mbps < 0, routes)

    cut_off = problem.path_min(problem.capacity) == 0
    assert np.array_equal(np.bincount(routed.pair, routed.cut_off) > 0, cut_off)
    mbps = offered_load(queues.network, routed.flows) * queues.network.rate_bps / 1e6
    assert mbps == pytest.approx(problem.link_load(demands.mbps * ~cut_off)[2 * len(t.vm_max) :])


@pytest.mark.parametrize(
    ("queues", "scheduler", "shares"),
    [
        ({"scheduler": "priority", "classes": 2}, Scheduler.PRIORITY, [0.5, 0.5]),
        ({"scheduler": "weighted", "weights": [1, 3]}, Scheduler.DRR, [0.25, 0.75]),
    ],
)
def test_the_model_gets_the_fabric_files_queues_and_classes(queues, scheduler, shares):
    tenants = HEAVY | {"b": tenant("host2", "host3", 2, **{"class": 0})}
    sizes = {"buffer_packets": 30, "burst_bytes": 500, "framing_bytes": 0}
    network, flows = asked(tenants, {"a": 1, "b": 1}, {"queues": queues | sizes})
    assert (network.scheduler == scheduler).all()
    assert (network.share == shares).all()
    assert (network.buffer_packets == 30).all()
    assert (network.burst_bits == 4000).all()
    assert flows.traffic_class.tolist() == [1, 0]


def test_a_weighted_link_serves_a_full_frame_in_each_round_at_any_mtu():
    queues = {"scheduler": "weighted", "weights": [1, 3]}
    network, flows = asked(HEAVY, {"a": 1, "b": 1}, {"queues": queues, "mtu": 9000})
    assert flows.size_bits.tolist() == [[8 * 9014]]
    assert (network.round_bits * network.share[:, 0] == 8 * 9014).all()


def test_small_frames_load_the_models_links_with_their_framing():
    setting, seen = Setting({"a": HEAVY["a"]}, {"a": 5}, reroute=False), []
    setting.frame_bytes = 120
    setting.run(12).predictor = lambda *request: seen.append(request) or by_formula(*request)
    setting.propose(("host1", "host3", "spine2"))
    assert offered_load(seen[0][0], seen[0][1][0]).max() == pytest.approx(0.6, rel=0.005)


def test_only_a_pair_that_its_limit_holds_back_is_paced():
    _, flows = asked(HEAVY, {"a": GREEDY, "b": 1}, None)
    assert flows.source.tolist() == [Source.SHAPED, Source.POISSON]


def test_a_sender_that_has_just_sent_more_than_its_mean_is_not_taken_for_paced():
    setting, seen = Setting(HEAVY, {"a": GREEDY, "b": 1}, reroute=False), []
    for mbps in [1, 1.1, 0.9] * 4 + [1.1]:
        setting.wants["b"] = mbps
        setting.run(1)
    setting.predictor = lambda *request: seen.extend(request[1]) or by_formula(*request)
    setting.propose(("host1", "host3", "spine2"))
    assert [flows.source[1] for flows in seen] == [Source.POISSON] * 2


def test_traffic_between_pods_spreads_over_its_planes_super_spines():
    network, flows = asked(
        {"a": HEAVY["a"]}, {"a": GREEDY}, THREE_TIER | {"queues": {"framing_bytes": 0}}
    )
    assert flows.hops.tolist() == [6, 6]
    load = offered_load(network, flows)[network.rate_bps == 5e6]
    assert load[load > 0] == pytest.approx([0.95] * 4, rel=0.01)
