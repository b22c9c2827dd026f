import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.allocation.problem import build_problem
from fairhose.allocation.solve import allocate
from fairhose.controller.keys import pair_keys
from fairhose.controller.limits import Limits, limits_for
from fairhose.fabric.files import parse_fabric
from fairhose.fabric.topology import Demands

FABRIC = parse_fabric("""
fabric: {spines: [s], spine_link: 100Mbps, host_link: 1Gbps, leaves: {l: [h], m: [i]}}
tenants:
  big: {min: 30Mbps, max: 200Mbps, vms: {a: h, b: i}}
  small: {min: 10Mbps, max: 200Mbps, vms: {c: h, d: i}}
""")
SRC, DST = np.array([[0, 2], [1, 3]], np.int32)


def limits(demands, before=None, bursts=(0, 0), topology=FABRIC.topology):
    problem = build_problem(topology, Demands(SRC, DST, np.array(demands, float)))
    before = before or Limits.none(topology.vm_min)
    return limits_for(
        pair_keys(SRC, DST), problem, allocate(problem).rate, before, np.array(bursts)
    )


def test_what_is_left_over_is_dealt_by_weight():
    assert limits([40, 20]).mbps == pytest.approx([70, 30])


def test_a_quiet_pair_keeps_its_share_within_reach():
    assert limits([1, 200]).mbps == pytest.approx([30, 99], rel=0.002)


def test_room_for_bursts_comes_on_top_but_not_for_a_pair_that_is_cut():
    assert limits([40, 200], bursts=(15, 0)).mbps == pytest.approx([55, 60], rel=0.002)
    assert limits([90, 200], bursts=(15, 0)).mbps == pytest.approx([75, 25], rel=0.002)


def test_a_small_change_leaves_a_limit_alone_unless_it_would_overload():
    before = limits([50, 200])
    assert limits([49, 200], before).mbps[1] == before.mbps[1]
    assert limits([51, 200], before).mbps[1] == pytest.approx(49, rel=0.002)


def test_floors_that_a_failure_shrank_stay_shrunk():
    slow = FABRIC.topology_with({("l", "s"): 20.0})
    assert limits([200, 200], topology=slow).mbps == pytest.approx([15, 5])


def test_a_new_pair_can_start_within_its_vms_minimum():
    assert limits([5, 200]).unlisted_mbps == pytest.approx([25, 30, 5, 10])


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.floats(30, 200), st.floats(10, 200)), min_size=1, max_size=6))
def test_limits_of_pairs_that_use_their_minimums_fit_the_link(demands):
    installed = None
    for each in demands:
        installed = limits(each, installed)
        assert (installed.mbps >= [30, 10]).all()
        assert 0.9 * 100 <= installed.mbps.sum() <= 1.005 * 100 + 1e-6
