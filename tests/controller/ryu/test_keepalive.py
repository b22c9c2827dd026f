import pytest

from fairhose.controller.ryu.keepalive import CHECKS_PER_INTERVAL, Due, Keepalive


@pytest.mark.parametrize("interval_s", [0.2, 1, 60])
def test_silence_is_found_within_three_intervals_and_closing_comes_much_later(interval_s):
    keepalive = Keepalive(interval_s)
    at = {due: n / CHECKS_PER_INTERVAL for n in range(1, 999) if (due := keepalive.check())}
    assert list(at) == [Due.ECHO, Due.SILENT, Due.CLOSE]
    assert at[Due.ECHO] + 1 <= at[Due.SILENT] < 3
    assert at[Due.CLOSE] >= max(10, 30 / interval_s)


def test_a_switch_that_answers_within_an_interval_is_never_silent():
    keepalive = Keepalive(1)
    for _ in range(100):
        while not (due := keepalive.check()):
            pass
        assert due is Due.ECHO
        assert not any(keepalive.check() for _ in range(CHECKS_PER_INTERVAL - 1))
        keepalive.heard()
