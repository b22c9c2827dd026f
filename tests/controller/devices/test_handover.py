import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.controller.devices.handover import safe_grants
from fairhose.fabric.files import parse_fabric
from fairhose.fabric.keys import pair_keys

TOPOLOGY = parse_fabric("""
fabric: {spines: [s], spine_link: 1Gbps, host_link: 1Gbps, leaves: {l: [h, i, j, k]}}
tenants: {t: {min: 12Mbps, vms: {a: h, b: i, c: j, sink: k}}}
""").topology
TO_THE_SINK = pair_keys(np.arange(3), np.full(3, 3))

splits = st.lists(st.floats(0, 1), min_size=3, max_size=3).map(
    lambda parts: 12 * np.array(parts) / max(sum(parts), 1)
)


def safe(wanted, held, fixed=(False,) * 3):
    columns = np.array(wanted, float), np.array(held, float), np.array(fixed)
    return safe_grants(TOPOLOGY, TO_THE_SINK, *columns)


def test_a_grant_rises_only_once_the_other_has_fallen():
    assert safe([4, 8, 0], held=[10, 0, 0]) == pytest.approx([4, 2, 0])
    assert safe([4, 8, 0], held=[4, 2, 0]) == pytest.approx([4, 8, 0])


def test_the_others_share_what_a_silent_host_does_not_hold():
    given = safe([4, 4, 4], held=[10, 0, 0], fixed=[True, False, False])
    assert given[1:] == pytest.approx([1, 1])


@settings(max_examples=200, derandomize=True, deadline=None)
@given(splits, splits, st.lists(st.booleans(), min_size=3, max_size=3))
def test_in_whatever_order_the_hosts_act_the_receivers_minimum_holds(wanted, held, fixed):
    given = safe(wanted, held, fixed)
    assert np.maximum(given, held).sum() <= 12 * (1 + 1e-6)
    if not any(fixed):
        assert safe(wanted, held=np.minimum(given, wanted)) == pytest.approx(wanted, abs=1e-5)
