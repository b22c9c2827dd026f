"""The delay commands, from a user's own files to scores."""

import csv
import io
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "network"
GRAPH = """graph [ rate_mbps 1 buffer_packets 20
  node [ id 0 label "=a" ] node [ id 1 label "b" ] node [ id 2 label "c" ]
  edge [ source 0 target 1 ] edge [ source 1 target 2 ] ]"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "g.gml").write_text(GRAPH)
    (tmp_path / "t.csv").write_text("src,dst,rate_mbps\n=a,c,0.4\nb,c,0.3\n")
    return tmp_path / "g.gml", "--traffic", tmp_path / "t.csv"


def rows(printed):
    return list(csv.DictReader(io.StringIO(printed.out)))


def test_prediction_and_simulation_agree_on_the_example(fairhose):
    files = EXAMPLE / "backbone.gml", "--traffic", EXAMPLE / "traffic.csv"
    files += "--routes", EXAMPLE / "routes.csv"
    predicted = rows(fairhose("delay", "predict", *files))
    simulated = rows(fairhose("delay", "simulate", *files, "--duration", 10))
    assert list(predicted[0]) == ["sample", "src", "dst", "delay"]
    assert len(predicted) == 6
    for guess, seen in zip(predicted, simulated, strict=True):
        assert float(guess["delay"]) == pytest.approx(float(seen["delay"]), rel=0.03)
        assert float(seen["p10"]) <= float(seen["delay"]) <= float(seen["p99"]) * 1.001


def test_a_simulated_data_set_can_be_scored(fairhose, own, tmp_path):
    data, picture = tmp_path / "data", tmp_path / "plot.png"
    assert rows(fairhose("delay", "simulate", *own, "--out", data))[0]["src"] == "'=a"
    report = fairhose("delay", "eval", data, "--plot", picture).out
    assert float(report.split()[1].rstrip("%,")) < 5
    assert all(group in report for group in ("scheduler FIFO", "class 0", "load 50-80%"))
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_a_warning_names_the_link(fairhose, own, tmp_path):
    (tmp_path / "t.csv").write_text("src,dst,rate_mbps\nb,c,30\n")
    printed = fairhose("delay", "predict", *own, "--loss")
    assert "link b>c is offered 30 times its rate" in printed.err
    assert float(rows(printed)[0]["loss"]) == pytest.approx(29 / 30, abs=0.02)


ZOO_STYLE = """graph [
  node [ id 0 label "New York" Longitude -74.006 Latitude 40.714 ]
  node [ id 1 label "Los Angeles" Longitude -118.244 Latitude 34.052 ]
  edge [ source 0 target 1 ] ]"""


@pytest.mark.parametrize("command", [["predict"], ["simulate", "--packets=2000"]])
def test_a_long_fast_link_adds_its_propagation_to_the_queueing(fairhose, own, command):
    own[0].write_text(ZOO_STYLE)
    own[2].write_text("src,dst,rate_mbps\nNew York,Los Angeles,5000\n")
    printed = fairhose("delay", *command, *own, "--default-rate", "10Gbps")
    # 3,936 km of fibre, and M/D/1 at half load: one and a half times the time to send a packet.
    assert float(rows(printed)[0]["delay"]) - 0.0196789 == pytest.approx(1.8e-6, abs=0.3e-6)
    assert "1 from coordinates at 200 km per ms" in printed.err
    assert "1 from --default-rate" in printed.err
    assert "warning" not in printed.err


def test_bad_input_exits_with_2(fairhose, own, tmp_path):
    assert "not a DataNet folder" in fairhose("delay", "eval", tmp_path, status=2).err
    assert "needs --traffic" in fairhose("delay", "predict", own[0], status=2).err
    assert "--default-rate: '10' needs a unit" in (
        fairhose("delay", "predict", *own, "--default-rate=10", status=2).err
    )
    assert "unknown model" in fairhose("delay", "predict", *own, "--model=x", status=2).err
    assert "g.gml: node =a" in fairhose("delay", "predict", *own, "--model=steredeg", status=2).err
