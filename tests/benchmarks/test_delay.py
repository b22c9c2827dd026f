from tests.cli.test_delay import GRAPH


def test_a_simulated_data_set_can_be_benchmarked(fairhose, tmp_path):
    graph, traffic, data = tmp_path / "g.gml", tmp_path / "t.csv", tmp_path / "data"
    graph.write_text(GRAPH)
    traffic.write_text("src,dst,rate_mbps\n=a,c,0.4\nb,c,0.3\n")
    fairhose("delay", "simulate", graph, "--traffic", traffic, "--out", data)
    tables = fairhose("bench", "delay", data, "--full-runs=1", "--paths=0").out
    assert "| data | 1 |" in tables
    assert "cannot represent it" in tables
