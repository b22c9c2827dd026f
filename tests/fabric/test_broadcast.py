"""What all VMs' broadcasts together can put on a link."""

import json

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.controller.loop import Policy
from fairhose.fabric.broadcast import LEAST_BROADCAST_MBPS, broadcast_mbps
from fairhose.fabric.files import parse_fabric

LEAVES = {"l0": ["h0", "h1"], "l1": ["h2", "h3"], "l2": ["h4"]}
SIDES = [*([host] for host in range(5)), [0, 1], [2, 3]]  # the hosts below each link


def topology_of(tenants):
    stated = {
        f"t{t}": {"min": f"{mbps}Mbps", "vms": {f"t{t}-{n}": f"h{h}" for n, h in enumerate(hosts)}}
        for t, (mbps, hosts) in enumerate(tenants)
    }
    links = {"spines": ["s"], "spine_link": "1Tbps", "host_link": "100Gbps", "leaves": LEAVES}
    return parse_fabric(json.dumps({"fabric": links, "tenants": stated})).topology


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.lists(
        st.tuples(st.integers(2, 1000), st.lists(st.integers(0, 4), min_size=1, max_size=9)),
        min_size=1,
        max_size=3,
    )
)
def test_without_colours_they_fit_the_headroom_of_what_each_link_has_booked(tenants):
    t = topology_of(tenants)
    mbps = broadcast_mbps(t, coloured=False)
    for side in SIDES:
        for tenant, (min_mbps, _) in enumerate(tenants):
            below = np.isin(t.vm_host, side)
            inner, outer = (t.vm_tenant == tenant) & below, (t.vm_tenant == tenant) & ~below
            room_mbps = Policy().headroom * min_mbps * min(inner.sum(), outer.sum()) + 1e-9
            assert mbps[inner].sum() * outer.sum() <= room_mbps
            assert mbps[outer].sum() * inner.sum() <= room_mbps


def test_a_best_effort_vm_can_still_find_its_neighbours():
    t = topology_of([(0, [0, 1, 2])])
    assert broadcast_mbps(t, coloured=False).tolist() == [LEAST_BROADCAST_MBPS] * 3
    assert broadcast_mbps(t, coloured=True).tolist() == [50_000] * 3
