"""Links that add framing to each frame, under the whole loop."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.benchmarks.fabrics import leaf_spine_text
from fairhose.controller import loop
from fairhose.controller.demand.estimates import Estimates, Usage
from fairhose.controller.demand.framing import Framing
from fairhose.fabric.files import parse_fabric
from fairhose.fabric.keys import ends, find, pair_keys, take
from fairhose.fabric.topology import Demands
from tests.allocation.oracle import cables

FULL, SMALL, LINK_MBPS = 1514, 110, 100
UNCHARGED = (1 + 24 / FULL) * 1.005  # the framing of full frames, and the rounding of overheads
BOTH_MODES = pytest.mark.parametrize("coloured", [True, False])


def fabric_of(minimums, spines=1, most=1000, **keys):
    """Each tenant has two VMs on either side of the uplinks, which have `LINK_MBPS` in all."""
    tenants = {
        f"t{n}": (least / 2, most, {f"t{n}-{host}": host for host in "abcd"})
        for n, least in enumerate(minimums)
    }
    names, leaves = [f"s{n}" for n in range(spines)], {"l": ["a", "b"], "r": ["c", "d"]}
    return parse_fabric(
        leaf_spine_text(names, LINK_MBPS / spines, 1000, tenants, leaves=leaves, **keys)
    )


class Senders:
    """In each tenant, a sends to c and b to d, whatever is lost. Arrays follow those pairs."""

    def __init__(self, fabric, coloured=True):
        self.fabric, self.policy = fabric, loop.Policy(coloured=coloured)
        src = np.flatnonzero(np.arange(len(fabric.vms)) % 4 < 2)
        self.keys, self.minimum = pair_keys(src, src + 2), fabric.topology.vm_min[src]
        state = loop.with_notices(loop.State.of(fabric, coloured), self.keys, self.policy)
        self.state = loop.replan(state, loop.local_rule, self.policy)

    def installed(self, column="mbps"):
        limits = self.state.limits
        return take(getattr(limits, column), *find(limits.keys, self.keys), 0.0)

    def send(self, frame_bytes, wanted=1000.0, intervals=1):
        """Both are by tenant. Returns what the pairs sent in the last interval."""
        self.frame_bytes, wanted = (
            np.broadcast_to(np.array(each, float), len(self.keys) // 2).repeat(2)
            for each in (frame_bytes, wanted)
        )
        for _ in range(intervals):
            sent = np.minimum(wanted, limit := self.installed())
            dropped = (wanted - sent) / np.maximum(wanted, 1e-9)
            frames = np.where(sent > 0, self.frame_bytes, np.nan)
            seen = loop.observe(self.state, Usage(self.keys, sent, dropped, limit, 1.0, frames))
            self.state = loop.replan(seen, loop.local_rule, self.policy)
            assert not self.state.plan.fallback
        return sent

    def fullness(self, mbps, framing_bytes=24):
        """Of the fullest cable, at these rates and the last frames' sizes."""
        demands = Demands(*ends(self.keys), mbps)
        unlimited = replace(self.fabric.topology, vm_max=np.full(len(self.fabric.vms), np.inf))
        uses, rates = cables(unlimited, demands, self.state.routes)
        return (uses @ (mbps * (1 + framing_bytes / self.frame_bytes)) / rates).max()


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    st.lists(
        st.tuples(st.integers(1, 20), st.sampled_from([64, SMALL, 300, 900, FULL])),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from([0.3, 0.65, 0.9, 0.999]),
    st.sampled_from([1, 2, 4]),
    st.booleans(),
)
def test_small_frames_fill_no_link_and_cost_no_neighbour_its_minimum(
    others, sold, spines, coloured
):
    parts, frames = np.array([(10, FULL), *others], float).T
    senders = Senders(fabric_of(parts / parts.sum() * sold * LINK_MBPS, spines), coloured)
    senders.send(FULL, intervals=3)
    full = frames.repeat(2) == FULL
    for interval in range(4):  # one interval of small frames is enough
        senders.send(frames)
        limit, grant = senders.installed(), senders.installed("grant_mbps")
        assert senders.fullness(grant) <= UNCHARGED
        assert senders.fullness(limit) <= UNCHARGED * 1.005, interval  # the limits' band
        # Routes that are split in 256ths may cost a little of a link that is sold out.
        assert (grant[full] >= 0.985 * senders.minimum[full]).all()
        on_wire = grant * (1 + 24 / senders.frame_bytes)
        assert (on_wire >= 0.985 * senders.minimum).all()
        if sold * (1 + 24 / frames.min()) < 0.95 and spines == 1:
            assert (grant >= 0.999 * senders.minimum).all()


@BOTH_MODES
def test_the_same_traffic_overfills_a_link_whose_framing_is_not_known(coloured):
    senders = Senders(fabric_of([40, 50], queues={"framing_bytes": 0}), coloured)
    assert senders.fullness(senders.send([FULL, SMALL], intervals=4)) > 1.05


@BOTH_MODES
def test_full_frames_get_what_they_get_without_framing(coloured):
    real, bare = (
        Senders(fabric_of([40, 50], queues=queues), coloured)
        for queues in ({}, {"framing_bytes": 0})
    )
    assert np.array_equal(real.send(FULL, intervals=4), bare.send(FULL, intervals=4))
    assert real.state.plan.request.problem.overhead is None


def test_framing_beyond_the_headroom_is_charged_to_full_frames_from_the_first_plan():
    senders = Senders(fabric_of([20, 20], queues={"framing_bytes": 200}))
    for _ in range(4):
        sent = senders.send(FULL)
        assert senders.fullness(senders.state.plan.allocation.rate, 200) <= 0.98
    assert senders.fullness(sent, 200) > 0.95


def test_a_maximum_counts_no_framing():
    sent = Senders(fabric_of([10], most=20)).send(SMALL, intervals=4)
    assert sent == pytest.approx([20, 20], rel=0.005)


@BOTH_MODES
def test_limits_stand_still_and_come_back_after_small_frames(coloured):
    senders = Senders(fabric_of([40, 55]), coloured)
    before = senders.send(FULL, intervals=4)
    steady = senders.send([FULL, SMALL], intervals=25)
    for _ in range(10):
        assert senders.send([FULL, SMALL]) == pytest.approx(steady, rel=0.011)
    assert (senders.send(FULL, intervals=8) >= 0.9 * before).all()
    assert senders.send(FULL, intervals=35) == pytest.approx(before, rel=0.005)


@BOTH_MODES
@pytest.mark.parametrize("between", [(FULL, 1000), (FULL, 0)], ids=["full frames", "silence"])
def test_a_sender_that_alternates_overfills_a_link_only_once(coloured, between):
    senders = Senders(fabric_of([20, 75]), coloured)
    senders.send(FULL, intervals=3)
    senders.send([FULL, SMALL])
    for _ in range(8):
        senders.send([FULL, between[0]], [1000, between[1]])
        grant = senders.installed("grant_mbps")
        senders.send([FULL, SMALL])
        assert senders.fullness(grant) <= 1


def test_full_frames_to_one_receiver_hide_no_small_frames_to_another():
    vm_min, keys = np.full(3, 10.0), pair_keys(np.array([0, 0]), np.array([1, 2]))
    sent, framing = np.array([1000.0, 10.0]), Framing(24)
    for frames in ([FULL, SMALL], [FULL, FULL]):
        framing = framing.after(Usage(keys, sent, 0 * sent, sent, 1.0, np.array(frames)), vm_min)
    assert framing.overhead(Estimates.known(keys, sent), sent, 3) == pytest.approx([0, 0.18])


def test_a_silent_neighbour_keeps_its_grant_beside_small_frames():
    senders = Senders(fabric_of([40, 55]))
    senders.send(FULL, intervals=3)
    senders.send([FULL, SMALL], [0, 1000], intervals=10)
    grant = senders.installed("grant_mbps")
    assert grant[:2] == pytest.approx(senders.minimum[:2])
    assert senders.fullness(grant) <= 1


def test_a_pair_that_sent_only_acknowledgements_starts_a_transfer_with_its_minimum():
    senders = Senders(fabric_of([40, 55]))
    senders.send([116, FULL], [0.5, 1000], intervals=5)
    assert (senders.installed("grant_mbps") >= 0.98 * senders.minimum).all()


def test_a_reload_forgets_no_sender_of_small_frames():
    senders = Senders(fabric := fabric_of([40, 55]))
    senders.send([FULL, SMALL], intervals=3)
    state = loop.carried_over(senders.state, fabric, fabric, fabric.topology, frozenset())
    senders.state = loop.replan(state, loop.local_rule, senders.policy)
    assert senders.fullness(senders.installed()) <= 1
