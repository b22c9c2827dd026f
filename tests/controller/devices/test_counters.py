import numpy as np
import pytest

from fairhose.controller.devices.counters import Counters, CounterValues, Rates, advance


def values(clock_s, **rows):
    """Rows of sent bytes, sent packets and dropped packets, by the ids a, b and c."""
    ids = np.array([ord(name) for name in rows], np.uint64)
    return CounterValues(ids, np.array(list(rows.values()), np.int64).reshape(-1, 3), clock_s)


def rates_of(counters, read, **options):
    grown = advance(counters, read, **options)
    return Rates.of(grown, *grown.counts, limit_mbps=np.ones(len(grown.rows)))


def read(counters, clock_s, **rows):
    return rates_of([counters], [values(clock_s, **rows)])


def test_a_rate_counts_the_tunnel_over_the_time_that_really_passed():
    counters = Counters(3)
    assert np.isnan(read(counters, 10, a=(5000, 5, 0)).sent_mbps).all()
    rates = read(counters, 12.5, a=(5000 + 1_200_000, 5 + 1000, 250))
    assert rates.sent_mbps == pytest.approx([4])
    assert (rates.dropped[0], rates.frame_bytes[0]) == (0.2, 1250)


def test_a_reset_or_new_counter_is_unknown_for_one_reading():
    counters = Counters(3)
    read(counters, 0, a=(9000, 9, 0), c=(0, 0, 0))
    rates = read(counters, 1, a=(1200, 1, 0), b=(1200, 1, 0), c=(0, 0, 0))
    assert np.isnan(rates.sent_mbps).tolist() == [True, True, False]
    rates = read(counters, 2, a=(2400, 2, 0), b=(1200, 1, 0))
    assert rates.sent_mbps == pytest.approx([0.01, 0])


def test_a_counter_that_we_zeroed_is_measured_from_then():
    counters = Counters(3)
    read(counters, 0, a=(9000, 9, 0))
    counters.restart(np.array([ord("a")], np.uint64), 0.5)
    assert read(counters, 1, a=(1200, 1, 0)).sent_mbps == pytest.approx([0.02])


def test_400_gbit_is_measured_exactly_after_years_of_traffic():
    counters, old = Counters(3), 2**62
    read(counters, 0, a=(old, old, 0))
    rates = read(counters, 1, a=(old + 48 * 10**9, old + 4 * 10**7, 0))
    assert rates.sent_mbps == pytest.approx([400_000])


def test_each_host_has_its_own_ids_and_clock_and_one_that_is_missed_keeps_its_start():
    hosts = [Counters(3), Counters(3)]
    rates_of(hosts, [values(0, a=(0, 0, 0)), values(500, a=(12_000, 10, 0))])
    rates = rates_of(hosts, [None, values(501, a=(13_200, 11, 0))])
    assert (rates.rows.host.tolist(), rates.sent_mbps.tolist()) == ([1], [pytest.approx(0.01)])
    rates = rates_of(hosts, [values(2, a=(7200, 6, 0)), values(502, a=(13_200, 11, 0))])
    assert rates.sent_mbps == pytest.approx([0.03, 0])


def test_a_counter_that_appears_with_its_first_packet_is_measured_from_the_last_reading():
    hosts = [Counters(3)]
    assert np.isnan(rates_of(hosts, [values(0, b=(1200, 1, 0))], from_zero=True).sent_mbps).all()
    rates = rates_of(hosts, [values(2, a=(2400, 2, 0), b=(1200, 1, 0))], from_zero=True)
    assert rates.sent_mbps == pytest.approx([0.01, 0])
