"""Rates, propagation, parallel links and default routes."""

import math

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.errors import InputError

DEGREE_S = math.radians(6371) / 200_000  # along a great circle


def gml(*edges, graph="rate_mbps 1000", a="", b="", c=""):
    """Each edge is the letters of its two ends, and then its attributes."""
    nodes = " ".join(
        f'node [ id "{name}" {more} ]' for name, more in {"a": a, "b": b, "c": c}.items()
    )
    links = " ".join(f'edge [ source "{e[0]}" target "{e[1]}" {e[2:]} ]' for e in edges)
    return f"graph [ {graph} {nodes} {links} ]"


def path_delay(sample):
    return sample.network.propagation_s[sample.flows.path_links].sum()


@pytest.mark.parametrize(
    ("attributes", "mbps"),
    [
        ("LinkSpeedRaw 10000000.0", 10),
        ("LinkSpeedRaw 1e+10", 10_000),
        ("LinkSpeedRaw 10000000.0 rate_mbps 7", 7),
        ('LinkSpeed "2.5" LinkSpeedUnits "G"', 2500),
        ('LinkSpeedRaw 0.0 LinkSpeed "0" LinkSpeedUnits "M"', 1000),
        ('LinkSpeed "2-8" LinkSpeedUnits "M" LinkLabel "2-8 Mbps"', 8),
        ('LinkLabel "45 Mbps DS-3"', 45),
        ('LinkLabel "STM-1/155 Mbps"', 155),
        ('LinkLabel "OC-192c"', 9953.28),
        ('LinkLabel "2,5 Gbit/s"', 2500),
        ('LinkLabel "2x10GE"', 20_000),
        ('LinkLabel "< 155 Mbps"', 155),
        ('LinkLabel "< 10 Gbps"', 1000),
        ('LinkLabel "> 10 Gbps"', 10_000),
        ('LinkLabel "2.5-10 Gb/s"', 2500),
        ('LinkLabel "Built 2007-2008, 40 km"', 1000),
        ("capacityGbps 4", 4000),
        ('bandwidth "100 Mbit/s"', 100),
        ('capacity 40 capacity_unit "kbps"', 0.04),
        ("loss_rate 0.1", 1000),
    ],
)
def test_a_links_own_rate_wins_over_the_graphs_and_the_default(load, attributes, mbps):
    graph_wide = load(gml(f"ab {attributes}"), rate=5e6)
    by_default = load(gml(f"ab {attributes}", graph=""), rate=1e9)
    for sample in (graph_wide, by_default):
        assert sample.network.rate_bps == pytest.approx([mbps * 1e6] * 2)


@pytest.mark.parametrize(
    ("attributes", "ms", "source"),
    [
        ("delay_ms 10 dist 4000", 10, "delay_ms"),
        ("latency_ms 3", 3, "latency_ms"),
        ("delay_ms 3 propagation_ms 2", 2, "propagation_ms"),
        ("delay_s 5e-3", 5, "delay_s"),
        ("propagation_us 250", 0.25, "propagation_us"),
        ('latency "5ms"', 5, "latency"),
        ("rtt_ms 8", 4, "half of rtt_ms"),
        ("dist 2000", 10, "dist at 200 km per ms"),
        ("length_m 400", 0.002, "length_m at 200 km per ms"),
        ("queue_length 9", DEGREE_S * 2e3, "coordinates at 200 km per ms"),
    ],
)
def test_propagation_is_used_and_its_source_is_named(load, attributes, ms, source):
    sample = load(gml(f"ab {attributes}", a="Longitude 179 Latitude 0", b="lon -179 lat 0"))
    assert sample.network.propagation_s == pytest.approx([ms / 1e3] * 2)
    assert sample.notes == [f"propagation delays: 1 from {source}"]


@pytest.mark.parametrize(
    ("attributes", "name", "other"),
    [
        ("rate_mbps 1 delay 5", "delay", "propagation_ms 0"),
        ("rate_mbps 1 length 5", "length", "propagation_ms 0"),
        ("bandwidth 10", "bandwidth", "rate_mbps 1"),
        ('speed "10 MB/s"', "speed", "rate_mbps 1"),
    ],
)
def test_an_unknown_unit_is_named(load, attributes, name, other):
    with pytest.raises(InputError, match=f"link 'a' to 'b': the unit of '{name}' is unknown"):
        load(gml(f"ab {attributes}", graph=""))
    notes = load(gml(f"ab {attributes}", graph=other)).notes
    assert any(f"not used: the unit of '{name}' is unknown" in note for note in notes)


def test_the_graph_may_give_a_unit(load):
    sample = load(gml("ab bw 3 delay 5", graph='bw_unit "Gbps" delay_unit "us"'))
    assert (sample.network.rate_bps[0], path_delay(sample)) == pytest.approx((3e9, 5e-6))


def test_a_range_is_not_a_rate(load):
    with pytest.raises(InputError, match=r"'10-34 Mb/s' is not one rate; give --default-rate"):
        load(gml('ab LinkLabel "10-34 Mb/s"', graph=""))


def test_a_junction_without_coordinates_lies_on_the_way(load):
    sample = load(gml("ac", "cb", a="lon 10 lat 40", b="lon 10 lat 50"))
    assert path_delay(sample) == pytest.approx(10 * DEGREE_S)
    assert "2 from estimated coordinates" in sample.notes[0]
    assert "nodes without coordinates (1: 'c')" in sample.notes[1]


@pytest.mark.parametrize(
    ("graph", "note"),
    [
        (gml("ab"), "propagation is 0"),
        (gml("ab", "bc dist 5"), "1 unknown and taken as 0"),
        (gml("ab", a="lon 20 lat 30", b="lon 283 lat 248"), "which are not degrees"),
        (gml("ab", a="lon 20 lat 30"), "may be too low"),
    ],
)
def test_propagation_is_never_0_without_a_note(load, graph, note):
    sample = load(graph)
    assert path_delay(sample) == pytest.approx(0)
    assert note in " ".join(sample.notes)


@pytest.mark.parametrize("header", ["", "multigraph 0", "multigraph 1"])
def test_parallel_links_add_their_rates_and_loops_are_dropped(load, header):
    edges = "ab key 0 rate_mbps 1", "ba key 0 rate_mbps 2", "ab dist 9 rate_mbps 4", "aa"
    sample = load(gml(*edges, graph=header))
    assert sample.network.rate_bps.tolist() == [3e6, 3e6]
    (note,) = (note for note in sample.notes if "parallel" in note)
    assert "('a' to 'b') are merged" in note
    assert "only the shortest" in note


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    lengths=st.dictionaries(
        st.tuples(st.integers(0, 6), st.integers(0, 6)), st.integers(0, 4), min_size=8
    )
)
def test_default_routes_have_the_least_delay_and_then_the_fewest_links(load, lengths):
    graph = nx.DiGraph(rate_mbps=1)
    for (u, v), km in lengths.items():
        graph.add_edge(str(u), str(v), dist=km, cost=100 * km + 1)
    best = dict(nx.all_pairs_dijkstra_path_length(graph, weight="cost"))
    pairs = [(u, v) for u in best for v in best[u] if u != v]
    traffic = "src,dst,rate_mbps\n" + "".join(f"{u},{v},1\n" for u, v in pairs)
    sample = load("\n".join(nx.generate_gml(graph)), traffic)
    flows = sample.flows
    km = flows.sum_over_path(sample.network.propagation_s[flows.path_links]) * 200_000
    assert 100 * km + flows.hops == pytest.approx([best[u][v] for u, v in pairs])
    ends = zip(sample.src, sample.dst, strict=True)
    assert [(sample.nodes[u], sample.nodes[v]) for u, v in ends] == pairs
