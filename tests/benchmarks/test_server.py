import sys

import pytest


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="processes are found in /proc")
def test_the_benchmark_of_the_server_runs_every_trial(fairhose):
    printed = fairhose("bench", "server", "--rounds=1", "--pairs=10", "--hops=40").out
    assert printed.count("workers idle") == 3
    assert "4 of 4 delay calls of 40 hops answered" in printed
    assert "0 processes left" in printed
