"""A VM's table of classes under any sequence of updates."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.agent import classes
from fairhose.agent.pool import NUMBERS, ClassPool
from fairhose.agent.vms import vms_of
from fairhose.errors import InputError
from fairhose.fabric.broadcast import broadcast_mbps
from fairhose.fabric.files import parse_fabric
from fairhose.proto.agent import HostLimits

FABRIC = parse_fabric("""
fabric: {spines: [s], spine_link: 1Gbps, host_link: 1Gbps, leaves: {l: [a]}}
tenants:
  t:
    min: 10Mbps
    max: 100Mbps
    gateway: two
    vms: {one: {host: a, port: 1}, two: {host: a, port: 2}, three: a}
""")
VM = vms_of(FABRIC, "a").by_port[1]

MACS = st.sampled_from([0, *range(5, 15), classes.PARENT, classes.BROADCAST])
RATES = st.tuples(st.floats(0, 20), st.sampled_from([0.001, 0.008, 0.05, 3, 500]))
UPDATES = st.tuples(st.dictionaries(MACS, RATES), st.sets(MACS), st.integers(0, 12), st.booleans())


def update(table, rates, removed=(), spare=range(100, 110), coloured=False, vm=VM):
    """`rates` gives the grant and the limit for each MAC."""
    grants, limits = np.array([rates[mac] for mac in sorted(rates)], float).reshape(-1, 2).T
    macs, gone, spare = (np.array(sorted(each), np.uint64) for each in (rates, removed, spare))
    return classes.updated(table, vm, HostLimits(macs, limits, grants), gone, spare, coloured)


def column(table, name):
    return dict(zip(table["mac"].tolist(), table[name].tolist(), strict=True))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(UPDATES, max_size=8))
def test_each_pair_has_a_class_of_its_own_and_keeps_within_the_vms_rates(updates):
    table = classes.first(VM)
    for rates, removed, spares, coloured in updates:
        before = column(classes.pairs_of(table), "limit_mbps")
        spare = [n for n in NUMBERS[:40] if n not in table["number"]][:spares]
        allowed = {*spare, *table["number"].tolist()}
        table, lacking = update(table, rates, removed, spare, coloured)

        wanted = {mac: mbps for mac, mbps in before.items() if mac == 0 or mac not in removed}
        wanted |= {m: min(mbps, 100) for m, (_, mbps) in rates.items() if m < classes.PARENT}
        held = column(classes.pairs_of(table), "limit_mbps")
        assert held.items() <= wanted.items()
        assert len(wanted) - len(held) <= lacking
        assert before.keys() - removed <= held.keys()
        for each in (table, classes.without_lease(table, VM, coloured)):
            assert each["mac"].tolist() == sorted(set(each["mac"].tolist()))
            assert len(each) == len(set(each["number"].tolist()) & allowed)
            assert classes.pairs_of(each)["grant_mbps"].sum() <= 10 * (1 + 1e-6)
            most_mbps = broadcast_mbps(FABRIC.topology, coloured)[0]
            assert column(each, "limit_mbps")[classes.BROADCAST] <= most_mbps


@pytest.mark.parametrize(("common_mbps", "taken_over"), [(0.02, False), (10, True)])
def test_the_first_new_pair_takes_the_common_class_over_unless_that_is_too_slow(
    common_mbps, taken_over
):
    table, _ = update(classes.first(VM), {0: (0, common_mbps)}, spare=[99])
    common = column(table, "number")[0]
    numbers = column(update(table, {5: (1, 7), 6: (1, 8)})[0], "number")
    assert (numbers[5] == common, common in numbers.values()) == (taken_over, taken_over)


def test_a_gateway_stands_for_other_addresses_for_all_but_itself():
    vms = vms_of(FABRIC, "a").by_port
    assert (vms[1].gateway, vms[2].gateway) == (FABRIC.wiring.vms[1].mac, 0)


@pytest.mark.parametrize("frame_bytes", [1514, 9014])
def test_the_queue_holds_several_of_the_largest_packets_at_any_limit(frame_bytes):
    vm, table = replace(VM, frame_bytes=frame_bytes), classes.spares(np.arange(50))
    table["limit_mbps"] = np.geomspace(0.008, 400_000, 50)
    largest = classes.largest_packet_bytes(table, vm)
    assert (classes.short_queue_bytes(table, vm) >= 4 * largest).all()
    assert (largest.min(), largest[table["limit_mbps"] > 600].min() > 2**16) == (frame_bytes, True)


def test_a_host_whose_vms_could_hear_from_too_many_is_refused():
    vms = ", ".join(f"vm{number}: a" for number in range(725))
    network = "{spines: [s], spine_link: 1Gbps, host_link: 1Gbps, leaves: {l: [a]}}"
    with pytest.raises(InputError, match="the VMs of a could receive from 525,625 pairs"):
        vms_of(parse_fabric(f"fabric: {network}\ntenants: {{t: {{vms: {{{vms}}}}}}}"), "a")


def test_a_class_that_was_left_is_spare_only_once_it_has_drained():
    pool = ClassPool(classes.first(VM)["number"])
    pool.lacking = 3
    made = np.concatenate([pool.grow(2), pool.grow(2), pool.grow(2)])
    assert pool.spare(0).tolist() == made.tolist() == list(NUMBERS[1:4])
    pool.take(made)
    pool.release(made[:1], np.array([5.0]))
    assert (pool.spare(4).tolist(), pool.spare(5).tolist()) == ([], [made[0]])
