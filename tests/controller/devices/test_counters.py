import numpy as np
import pytest

from fairhose.controller.devices.counters import Counters


def read(counters, clock_s, **rows):
    """Rows of sent bytes, sent packets and dropped packets, by the ids a, b and c."""
    ids = np.array([ord(name) for name in rows], np.uint64)
    return counters.advance(ids, np.array(list(rows.values()), np.int64).reshape(-1, 3), clock_s)


def test_a_rate_counts_the_tunnel_over_the_time_that_really_passed():
    counters = Counters()
    assert np.isnan(read(counters, 10, a=(5000, 5, 0)).sent_mbps).all()
    rates = read(counters, 12.5, a=(5000 + 1_200_000, 5 + 1000, 250))
    assert rates.sent_mbps == pytest.approx([4])
    assert (rates.dropped[0], rates.frame_bytes[0]) == (0.2, 1200)


def test_a_reset_or_new_counter_is_unknown_for_one_reading():
    counters = Counters()
    read(counters, 0, a=(9000, 9, 0), c=(0, 0, 0))
    rates = read(counters, 1, a=(1200, 1, 0), b=(1200, 1, 0), c=(0, 0, 0))
    assert np.isnan(rates.sent_mbps).tolist() == [True, True, False]
    rates = read(counters, 2, a=(2400, 2, 0), b=(1200, 1, 0))
    assert rates.sent_mbps == pytest.approx([0.01, 0])


def test_a_counter_that_we_zeroed_is_measured_from_then():
    counters = Counters()
    read(counters, 0, a=(9000, 9, 0))
    counters.restart(np.array([ord("a")], np.uint64), 0.5)
    assert read(counters, 1, a=(1200, 1, 0)).sent_mbps == pytest.approx([0.02])


def test_400_gbit_is_measured_exactly_after_years_of_traffic():
    counters, old = Counters(), 2**62
    read(counters, 0, a=(old, old, 0))
    rates = read(counters, 1, a=(old + 48 * 10**9, old + 4 * 10**7, 0))
    assert rates.sent_mbps == pytest.approx([400_000])
