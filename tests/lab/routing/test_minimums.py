import pytest

from fairhose.benchmarks.routing import trials


@pytest.mark.parametrize(("pairs", "least"), [(1, 15), (3, 6)])
def test_minimums_hold_where_no_pinning_carries_them(lab_server, pairs, least):
    found = trials.unpinnable(lab_server, pairs, least)
    assert found["split_pairs"] == 1
    assert found["least_mbps"] >= 0.95 * least
