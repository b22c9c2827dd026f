"""A user's own graph, traffic and routes."""

from contextlib import suppress
from pathlib import Path

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.errors import InputError
from fairhose.queueing.network import Scheduler, Source
from fairhose.queueing.network_files.reading import read_network

EXAMPLE = Path(__file__).resolve().parents[3] / "examples" / "network"
FILES = {
    name: (EXAMPLE / name).read_text("utf-8")
    for name in ("backbone.gml", "traffic.csv", "routes.csv")
}


def read(folder, changes=()):
    for name, text in (FILES | dict(changes)).items():
        (folder / name).write_bytes(text.encode())
    return read_network(*(folder / name for name in FILES))


def route(sample, flow):
    first, end = sample.flows.path_start[flow : flow + 2]
    return [sample.nodes[node] for node in sample.link_ends[sample.flows.path_links[first:end], 1]]


def test_the_example_in_bits_and_seconds(tmp_path):
    sample = read(tmp_path)
    network, flows = sample.network, sample.flows
    assert network.links == 10
    assert route(sample, 0) == ["Madrid", "Paris"]
    assert route(sample, 1) == ["Madrid", "Milan", "Zürich"]
    own, inherited = flows.path_links[:2]
    assert network.rate_bps[[own, inherited]].tolist() == [100e6, 1e9]
    assert network.scheduler[[own, inherited]].tolist() == [Scheduler.PRIORITY, Scheduler.DRR]
    assert network.share[inherited].tolist() == [0.75, 0.25]
    assert network.propagation_s[own] == pytest.approx(0.0031)
    assert flows.size_moment()[:2] == pytest.approx([1600, 8 * (64 + 2 * 1514) / 3])
    assert (flows.source[4], flows.on_s[4], flows.off_s[4]) == (Source.ON_OFF, 0.002, 0.006)


def test_graphml_and_a_spreadsheet_csv(tmp_path):
    graph = nx.DiGraph(edge_default={"rate_mbps": 10.0})
    graph.add_edge("007", "b", rate_mbps=2.5, colour="red")
    graph.add_edge("b", "c", buffer_bytes=3000)
    nx.write_graphml(graph, tmp_path / "net.graphml")
    (tmp_path / "t.csv").write_bytes(
        b"\xef\xbb\xbfDst;Src;Rate Mbps;Class\r\nc;007;1,5;\r\n;;;\r\n"
    )
    sample = read_network(tmp_path / "net.graphml", tmp_path / "t.csv")
    assert sample.network.rate_bps.tolist() == [2.5e6, 10e6]
    assert sample.network.buffer_bits[1, 0] == 24_000
    assert (sample.nodes[sample.src[0]], sample.flows.rate_bps[0]) == ("007", 1.5e6)
    (tmp_path / "t.csv").write_text("src,dst,rate_mbps\nc,b,1\n")
    with pytest.raises(InputError, match=r"t.csv:2: no path leads from 'c' to 'b'"):
        read_network(tmp_path / "net.graphml", tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        (
            "backbone.gml",
            "rate_mbps 1000",
            "",
            "link 'Madrid' to 'Paris': it states no rate.*--default-rate",
        ),
        ("backbone.gml", "buffer_packets", "buffer_pkts", "did you mean 'buffer_packets'"),
        ("backbone.gml", "buffer_packets", "buffer_packet", "did you mean 'buffer_packets'"),
        ("backbone.gml", "propagation_ms 3.1", "propogation_ms 3.1", "mean 'propagation_ms'"),
        ("backbone.gml", "rate_mbps 200", "rate_mpbs 200", "mean 'rate_mbps'"),
        ("backbone.gml", '"drr"', '"red"', "unknown scheduler 'red'"),
        ("backbone.gml", '"3,1"', '"3"', "1 weights; it needs 2"),
        ("backbone.gml", '"Milan"', '"Paris"', "traffic.csv:2: 2 nodes are called 'Paris'"),
        ("traffic.csv", "Paris,Lisbon", "Paris,Lisboa", "traffic.csv:7: .*mean 'Lisbon'"),
        ("traffic.csv", "packet_bytes", "packet_size", "traffic.csv:1: .*mean 'packet_bytes'"),
        ("traffic.csv", "class", "calss", "traffic.csv:1: .*mean 'class'"),
        ("traffic.csv", "on_ms", "on_s", "traffic.csv:1: .*mean 'on_ms'"),
        ("traffic.csv", "1514,2,6", "1514,,", "traffic.csv:6: .*needs on_ms and off_ms"),
        ("traffic.csv", "shaped,1514", "shaped,1 514", "traffic.csv:4: packet_bytes"),
        ("routes.csv", ">Paris>", ">", "routes.csv:3: .*no link"),
        ("routes.csv", ">Paris>", ">Paris>Madrid>Milan>", "routes.csv:3: routing loop"),
    ],
)
def test_faults_name_the_place_and_the_cause(tmp_path, name, old, new, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, {name: FILES[name].replace(old, new)})


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(
    name=st.sampled_from(sorted(FILES)),
    where=st.floats(0, 1),
    cut=st.integers(0, 8),
    text=st.sampled_from(["", "nan", "INF", "-1", "0", "1e999", " x [ ] ", *',;:>[]"\n\0é']),
)
def test_damage_gives_a_sample_or_a_message(tmp_path_factory, name, where, cut, text):
    at = int(where * len(FILES[name]))
    with suppress(InputError):
        read(
            tmp_path_factory.getbasetemp(),
            {name: FILES[name][:at] + text + FILES[name][at + cut :]},
        )
