import pytest

from fairhose.errors import InputError
from tests.simulator.scenes import demands_at, scene

HEADER = "time_s,src,dst,demand_mbps\n"


@pytest.fixture
def replay(tmp_path):
    def read(text, keys="series: trace"):
        (tmp_path / "trace").write_bytes(text.encode())
        return scene(f"pattern: replay, {keys}", folder=tmp_path)

    return read


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "1,g1,g2,1.5\n3,g1,g2,0\n2,b1,b3,4\n",
        "\ufeffSrc; DST ;Time s;Demand Mbps\r\n\r\ng1;g2;3;0\r\nb1;b3;2;4\r\ng1;g2;1;1,5\r\n",
    ],
)
def test_a_rate_in_a_series_holds_until_its_pairs_next(replay, text):
    scenario, gold, bronze = replay(text), {("g1", "g2"): 1.5}, {("b1", "b3"): 4}
    found = [demands_at(scenario, time_s) for time_s in (0.5, 1.5, 2.5, 9.5)]
    assert found == [{}, gold, gold | bronze, bronze]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "no rows"),
        ("1700000000,g1,g2,1\n", "begins at 1700000000 s, after the scenario has ended"),
        ("0,g1,b1,1\n", "trace:2: .*tenant"),
        ("0,g1,g2,-1\n", "trace:2: demand_mbps '-1' is negative"),
        ("0,g1,g2,1e30\n", "trace:2: .*past the limit"),
        ("0,g1,g2,1\n0.0,g1,g2,2\n", "trace:3: this pair and time are already on line 2"),
    ],
)
def test_a_bad_series_is_refused(replay, rows, message):
    with pytest.raises(InputError, match=message):
        replay(HEADER + rows)


MATRICES = "tenant: gold, matrices: trace, rate: 4Mbps"


@pytest.mark.parametrize(
    "text",
    [
        "9 1 3 9\n0 2 2 0\n",
        "\ufeff# a note\r\n9,1,3,9\r\n\r\n0;2;2;0",
        "0\t10\t30\t0\n0, 2e1, 20, 0",
    ],
)
def test_matrices_are_scaled_to_the_rate_and_repeat(replay, text):
    scenario = replay(text, f"{MATRICES}, every: 2s")
    found = [demands_at(scenario, time_s) for time_s in (1.5, 2.5, 4.5)]
    assert [(each["g1", "g2"], each["g2", "g1"]) for each in found] == [(2, 6), (4, 4), (2, 6)]
    assert set(found[0]) == {("g1", "g2"), ("g2", "g1"), ("g3", "g4"), ("g4", "g3")}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "trace:1: the file is empty"),
        ("0 1 2\n", "trace:1: 3 numbers do not make a square"),
        ("0 1 1 0\n0 1\n", "trace:2: 2 numbers; earlier lines have 4"),
        ("0 1,5 1 0\n", "trace:1: .*'1,5'"),
        ("0 nan 1 0\n", "trace:1: a number is negative"),
        ("1 0 0 1\n", "no node sends anything"),
        ("0 1 1 1 0 1 1 1 0\n", "has 4 VMs, but the trace needs a multiple of 3"),
    ],
)
def test_bad_matrices_are_refused(replay, text, message):
    with pytest.raises(InputError, match=message):
        replay(text, MATRICES)
