"""Whatever is admitted is delivered, on uneven fabrics of two and three tiers.

The reference is an LP over pairs of VMs, which finds the worst traffic for each cable.
"""

from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from fairhose.allocation.problem import build_problem
from fairhose.allocation.solve import allocate
from fairhose.controller import loop
from fairhose.controller.demand.estimates import Estimates
from fairhose.controller.routing import placement
from fairhose.errors import InputError
from fairhose.fabric.admission import admit, fullest_links
from fairhose.fabric.files import parse_fabric
from fairhose.fabric.generate import GeneratedFabric
from fairhose.fabric.keys import pair_keys
from fairhose.fabric.topology import Demands
from tests.allocation.oracle import assert_promises, cables
from tests.allocation.shapes import named

EXAMPLE = (Path(__file__).parents[2] / "examples/fabric.yaml").read_text()
PODS = """
fabric:
  pods:
    east: {spines: [e1, e2], leaves: {leaf1: [host1]}}
    west: {spines: [w1, w2], leaves: {leaf2: [host2]}}
  super_spines: [c1, c2]
  super_spine_link: 10Mbps
  spine_link: 20Mbps
  host_link: 50Mbps
tenants:
  shop: {min: 16Mbps, vms: {a: host1, b: host2}}
"""

seeded = settings(max_examples=30, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 10**6)


def with_links(text, links):
    return text.replace("  host_link:", f"  links: {links}\n  host_link:")


def uneven_fabric(seed):
    """Its minimums are too small to matter, and no two leaves are cut off."""
    rng = np.random.default_rng(seed)
    pods, planes = rng.integers(1, 4), rng.integers(2, 6)
    leaves = [range(4 * pod, 4 * pod + rng.integers(1 + (pods == 1), 4)) for pod in range(pods)]
    hosts = [f"h{leaf}{side}" for pod in leaves for leaf in pod for side in "ab"]
    network = {"spine_link": "20Mbps", "host_link": "900Mbps", "links": {}}
    racks = {}
    for pod, numbers in enumerate(leaves):
        spines = [f"s{pod}.{plane}" for plane in range(planes)]
        racks[f"p{pod}"] = {
            "spines": spines,
            "leaves": {f"l{n}": [f"h{n}a", f"h{n}b"] for n in numbers},
        }
        for leaf in numbers:
            rates = rng.choice(["20Mbps"] * 4 + ["down", "0.3Mbps", "2Mbps", "70Mbps"], planes)
            rates[0] = rates[0].replace("down", "9Mbps")
            network["links"][f"l{leaf}"] = dict(zip(spines, rates.tolist(), strict=True))
    if pods == 1:
        network |= racks["p0"]
    else:
        supers, mbps = [f"c{plane}" for plane in range(planes)], rng.choice([5, 15, 25, 60])
        network |= {"pods": racks, "super_spines": supers, "super_spine_link": f"{mbps}Mbps"}
    tenants = {
        f"t{tenant}": {
            "vms": {
                f"v{tenant}.{vm}": {"host": str(host), "min": f"{rng.choice([1, 1, 2, 7])}kbps"}
                for vm, host in enumerate(
                    [hosts[0], hosts[-1], *rng.choice(hosts, rng.integers(5))]
                )
            }
        }
        for tenant in range(rng.integers(1, 4))
    }
    return parse_fabric(yaml.safe_dump({"fabric": network, "tenants": tenants}))


def scaled(fabric, factor):
    t = fabric.topology
    return replace(fabric, topology=replace(t, vm_min=t.vm_min * factor))


def worst_traffic(topology):
    """For each cable, the traffic within the minimums that fills it most; the fullest first."""
    t, vms = topology, np.arange(len(topology.vm_host))
    pairs = [pair for pair in permutations(vms, 2) if len({*t.vm_tenant[list(pair)]}) == 1]
    src, dst = np.array(pairs, np.int32).T.copy()
    uses, mbps = cables(replace(t, vm_max=t.vm_max * np.inf), Demands(src, dst, 1.0 * src))
    hose, minimums = np.r_[vms[:, None] == src, vms[:, None] == dst], np.tile(t.vm_min, 2)
    found = []
    for row, rate in zip(uses[mbps < 900], mbps[mbps < 900], strict=True):
        best = linprog(-row, hose, minimums / minimums.max())
        sent = best.x.clip(0) * minimums.max()
        found.append((row @ sent / rate, Demands(src, dst, sent)))
    return sorted(found, key=lambda each: -each[0])


def sold_out(seed, part=1.0):
    """The fabric with its fullest link booked to `part`, and the traffic that is hardest for it."""
    fabric = uneven_fabric(seed)
    worst = worst_traffic(fabric.topology)
    factor = part / worst[0][0]
    traffic = [replace(demands, mbps=demands.mbps * factor) for _, demands in worst[:6]]
    rng, every = np.random.default_rng(seed), traffic[0]
    floods = [replace(every, mbps=900.0 * (rng.random(len(every.src)) < p)) for p in (0.2, 1)]
    return scaled(fabric, factor), traffic + floods


@seeded
@given(seeds)
def test_just_that_is_admitted_which_fits_under_the_worst_traffic(seed):
    fabric, traffic = sold_out(seed, 1 - 1e-7)
    admit(fabric)
    fullest = max(each.needed_mbps / (each.capacity_mbps or 1) for each in fullest_links(fabric))
    assert fullest == pytest.approx(1)
    for demands in traffic:
        allocation = allocate(build_problem(fabric.topology, demands), "fair")
        assert allocation.shortfall_mbps == 0
        assert_promises(GeneratedFabric(fabric.topology, demands), allocation.rate)

    oversold = scaled(fabric, 1.001)
    with pytest.raises(InputError, match="oversold"):
        admit(oversold)
    demands = replace(traffic[0], mbps=traffic[0].mbps * 1.001)
    assert allocate(build_problem(oversold.topology, demands), "fair").shortfall_mbps > 0


@pytest.mark.slow
@seeded
@given(seeds, st.booleans(), st.booleans())
@example(1022, False, True)  # spreading the routes of one switch overloads another
def test_the_controllers_routes_carry_what_is_admitted_as_traffic_turns(
    seed, coloured, to_the_brim
):
    """Splits are rounded to buckets, which shows only on a link that is booked to the brim."""
    rounded = 1 / (1 + (uneven_fabric(seed).topology.planes - 1) / placement.BUCKETS) - 1e-5
    fabric, traffic = sold_out(seed, 1 if to_the_brim else rounded)
    state = loop.State.start(fabric.topology, coloured)
    for demands in traffic:
        sending = demands.mbps > 0
        keys = pair_keys(demands.src, demands.dst)[sending]
        state = replace(state, estimates=Estimates.known(keys, demands.mbps[sending]))
        state = loop.replan(state, loop.local_rule, loop.Policy(coloured=coloured))
        sample = GeneratedFabric(fabric.topology, state.plan.request.demands, state.routes)
        rate = state.plan.allocation.rate
        assert_promises(sample, rate, minimums_fit=not to_the_brim)
        assert (rate >= rounded * state.plan.request.problem.promised).all()


@pytest.mark.parametrize(
    ("text", "links", "said"),
    [
        (
            EXAMPLE,
            "{leaf1: {spine1: down}, leaf2: {spine2: down}}",
            "no path joins leaf1 and leaf2, and shop has minimums on both",
        ),
        (
            EXAMPLE,
            "{leaf1: {spine1: 2Mbps}, leaf2: {spine2: 2Mbps}}",
            "the link from leaf1 to spine1: the minimums need 8Mbps, and there is 2Mbps",
        ),
        (PODS, "{leaf1: {e1: down}, leaf2: {w2: down}}", "no path joins leaf1 and leaf2"),
        (PODS, "{leaf1: {e1: down}}", "of e2: the minimums need 16Mbps, and there is 10Mbps"),
    ],
)
def test_links_that_are_ample_together_but_do_not_meet_are_refused(text, links, said):
    with pytest.raises(InputError, match=said):
        parse_fabric(with_links(text, links))


def test_best_effort_tenants_are_promised_no_path():
    text = with_links(PODS, "{leaf1: {e1: down}, leaf2: {w2: down}}").replace("min: 16Mbps, ", "")
    assert [booking.needed_mbps for booking in fullest_links(parse_fabric(text))] == [0, 0, 0]


def test_traffic_spreads_by_capacity():
    text = with_links(EXAMPLE, "{leaf1: {spine1: 2Mbps}}").replace("-", "")
    sample = named(text, shop1_shop2=35, batch1_batch2=30)
    allocation = allocate(build_problem(sample.topology, sample.demands), "fair")
    assert allocation.rate == pytest.approx([16.5, 5.5], rel=1e-3)
