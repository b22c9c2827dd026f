"""Readings and updates, packed and unpacked."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.proto import agent_messages as messages
from fairhose.proto.agent import HostLimits, Reading, Update
from fairhose.proto.v1 import agent_pb2 as pb

IDS = st.sampled_from([0, 1, 2, 2**48, 2**63, 2**64 - 1])
COUNTS = st.sampled_from([0, 1, 2**62])
PAIRS = st.tuples(
    st.sampled_from([0.008, 4e5]), st.sampled_from([0.0, 5.0]), COUNTS, COUNTS, COUNTS
)
TABLES = st.tuples(st.dictionaries(IDS, PAIRS), st.dictionaries(IDS, st.tuples(COUNTS, COUNTS)))


def reading_of(pairs, arrivals, token=1):
    ids, arrival_ids = (np.array(sorted(table), np.uint64) for table in (pairs, arrivals))
    rates = np.array([pairs[each][:2] for each in sorted(pairs)]).reshape(-1, 2)
    counts = np.array([pairs[each][2:] for each in sorted(pairs)], int).reshape(-1, 3)
    arrived = np.array([arrivals[each] for each in sorted(arrivals)], int).reshape(-1, 2)
    return Reading(0.5 * token, HostLimits(ids, *rates.T), counts, arrival_ids, arrived, token)


def contents(reading):
    arrays = *vars(reading.limits).values(), reading.counts, reading.arrival_ids, reading.arrivals
    return [reading.clock_s, reading.token, *(each.tolist() for each in arrays)]


def over_the_wire(message):
    return type(message).FromString(message.SerializeToString())


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(TABLES, max_size=6))
def test_the_controller_rebuilds_every_reading_and_earlier_ones_stay_as_they_were(tables):
    sent = [messages.NO_READING, *(reading_of(*each, n) for n, each in enumerate(tables))]
    received = [messages.NO_READING]
    for previous, reading in pairwise(sent):
        packed = over_the_wire(messages.packed_reading(reading, previous))
        received.append(messages.unpacked_reading(packed.reading, received[-1]))
    assert list(map(contents, received)) == list(map(contents, sent))


def test_a_reading_costs_only_what_has_changed():
    pairs = {n: (10.0, 1.0, n, n, 0) for n in range(20_000)}
    before = reading_of(pairs, dict.fromkeys(pairs, (1, 1)))

    def size(changed):
        after = reading_of(changed, dict.fromkeys(pairs, (1, 1)))
        return messages.packed_reading(after, before).ByteSize()

    assert size(pairs) < 50
    assert size(pairs | {7: (20.0, 1.0, 8, 8, 0)}) < 120
    assert size({n: (10.0, 1.0, n + 1, n, 0) for n in pairs}) < 24.1 * 20_000
    assert size({n + 5000: (10.0, 1.0, n + 5000, n + 5000, 0) for n in pairs}) < 64.1 * 5000


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"shaped": {"added": np.array([9], "<u8").tobytes()}}, "above zero"),
        ({"shaped": {"added": np.array([9, 8], "<u8").tobytes()}}, "ascend"),
        ({"limits": {"values": np.array([np.nan, 0]).tobytes()}}, "above zero"),
        ({"limits": {"values": np.array([1, -1.0]).tobytes()}}, "not negative"),
        ({"counts": {"rows": np.array([1], "<u4").tobytes(), "values": bytes(24)}}, "beyond"),
        ({"counts": {"rows": bytes(4), "values": bytes(8)}}, "reshape"),
        ({"arrivals": {"values": bytes(16)}}, "reshape"),
        ({"counts": {"values": bytes(7)}}, "multiple"),
    ],
)
def test_a_reading_that_makes_no_sense_is_refused(changes, cause):
    with pytest.raises(ValueError, match=cause):
        messages.unpacked_reading(pb.ShaperReading(**changes), reading_of({1: (5, 1, 0, 0, 0)}, {}))


@pytest.mark.parametrize(
    ("lease_s", "read_in_s"), [(0, 1), (601, 1), (np.nan, 1), (1, -1), (1, np.nan)]
)
def test_an_update_needs_sensible_times(lease_s, read_in_s):
    limits = messages.NO_READING.limits
    packed = messages.packed_update(Update(limits, limits.ids, lease_s, 1, False), read_in_s)
    with pytest.raises(ValueError, match="_s must be"):
        messages.unpacked_update(packed.update)
