"""Graphs as the Topology Zoo, TopoHub and SNDlib publish them."""

import json
from contextlib import suppress

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.errors import InputError
from fairhose.queueing.network_files.graphs import read_graph
from fairhose.queueing.network_files.reading import read_network
from tests import public_data

ZOO = public_data.FOLDER / "zoo"

NATIVE = """?SNDlib native format; type: network; version: 1.0
# three towns
META (
  origin = a test (made up)
)
NODES (
  a ( 10.00 50.00 )
  b (10.00 51.00)
  ö ( 10.00 53.00 )
)
LINKS (
  L1 ( b a ) 2480.00 0.00 0.00 0.00 ( 40000.00 9.00 )
  L2 ( b ö ) 0.00 0.00 0.00 0.00 ( 155.00 700.00 622.00 900.00 )
)
DEMANDS (
  D1 ( a ö ) 1 12.50 UNLIMITED
  D2 ( ö b ) 1 0.00 UNLIMITED
)
ADMISSIBLE_PATHS (
  D1 (
    P1 ( L1 L2 )
  )
)
"""
XML = """<?xml version="1.0" encoding="ISO-8859-1"?>
<network xmlns="http://sndlib.zib.de/network" version="1.0">
 <meta><unit>MBITPERSEC</unit></meta>
 <networkStructure>
  <nodes coordinatesType="geographical">
   <node id="a"><coordinates><x>10</x><y>50</y></coordinates></node>
   <node id="b"><coordinates><x>10</x><y>51</y></coordinates></node>
   <node id="ö"><coordinates><x>10</x><y>53</y></coordinates></node>
  </nodes>
  <links>
   <link id="L1"><source>b</source><target>a</target>
    <preInstalledModule><capacity>2480.0</capacity><cost>0.0</cost></preInstalledModule></link>
   <link id="L2"><source>b</source><target>ö</target><additionalModules>
    <addModule><capacity>155</capacity></addModule><addModule><capacity>622</capacity></addModule>
   </additionalModules></link>
  </links>
 </networkStructure>
 <demands>
  <demand id="D1"><source>a</source><target>ö</target><demandValue> 12.5 </demandValue></demand>
 </demands>
</network>"""
JSON = json.dumps(
    {
        "directed": False,
        "multigraph": False,
        "graph": {"name": "towns", "demands": {"0": {"2": 12.5}}, "stats": {"links": 2}},
        "nodes": [
            {"name": name, "pos": [10, lat], "id": number}
            for number, (name, lat) in enumerate({"a": 50, "b": 51, "o\u0308": 53}.items())
        ],
        "edges": [
            {"source": 0, "target": 1, "dist": 111.19, "ecmp_fwd": {"uni": 9}, "rate_mbps": 2480},
            {"source": 1, "target": 2, "rate_mbps": 622},
        ],
    }
)
GRAPHML = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
 <key id="k" for="edge" attr.name="key" attr.type="int"/>
 <key id="s" for="edge" attr.name="LinkSpeedRaw" attr.type="double"><default>1e6</default></key>
 <graph edgedefault="undirected"><node id="a"/><node id="b"/>
  <edge source="a" target="b"><data key="k">0</data><data key="s">2e6</data></edge>
  <edge source="a" target="b"><data key="k">0</data></edge>
 </graph></graphml>"""
TOWNS = {"txt": NATIVE, "xml": XML.encode("latin-1"), "json": JSON}


@pytest.mark.parametrize(
    ("kind", "content"), [*TOWNS.items(), ("json", JSON.replace('"edges"', '"links"'))]
)
def test_a_file_gives_its_rates_lengths_and_demands(load, kind, content):
    sample = load(content, None, kinds=f"{kind} csv")
    network, flows = sample.network, sample.flows
    assert (sample.nodes, network.links) == (["a", "b", "ö"], 4)
    assert flows.rate_bps.tolist() == [12.5e6]
    assert network.rate_bps[flows.path_links].tolist() == [2480e6, 622e6]
    km = network.propagation_s[flows.path_links] * 200_000
    assert km == pytest.approx([111.19, 222.39], abs=0.01)


def test_the_default_rate_comes_before_a_module_that_is_only_on_offer(load):
    sample = load(NATIVE, None, rate=1e8, kinds="txt csv")
    assert sample.network.rate_bps[sample.flows.path_links].tolist() == [2480e6, 1e8]


def test_sndlib_links_that_all_have_an_opposite_are_one_way(load):
    opposites = "LINKS (\n R1 ( a b ) 1 0 0 0 ( )\n R2 ( ö b ) 2 0 0 0 ( )"
    sample = load(NATIVE.replace("LINKS (", opposites), None, kinds="txt csv")
    assert sorted(sample.network.rate_bps / 1e6) == [1, 2, 622, 2480]


def test_pixels_are_not_degrees(load):
    drawn = XML.replace("geographical", "pixel").encode("latin-1")
    assert not load(drawn, None, kinds="xml csv").network.propagation_s.any()


@pytest.mark.parametrize(
    ("kind", "content"),
    [
        ("txt", NATIVE.replace("origin =", "unit = KBITPERSEC\n origin =")),
        ("xml", XML.replace("MBITPERSEC", "KBITPERSEC").encode("latin-1")),
    ],
)
def test_sndlib_demands_replace_those_of_the_graph(load, kind, content):
    assert load(JSON, content, kinds=f"json {kind}").flows.rate_bps.tolist() == [12.5e3]


@pytest.mark.parametrize("text", [GRAPHML, "<graphml>" + GRAPHML.partition(">")[2]])
def test_graphml_keeps_parallel_links_with_one_key(load, text):
    assert load(text, kinds="graphml csv").network.rate_bps.tolist() == [3e6, 3e6]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("kinds", ["graphml csv", "xml csv", "json xml"])
def test_xml_entities_are_refused(load, kinds, encoding):
    text = '<!DOCTYPE network [<!ENTITY a "x"><!ENTITY b "&a;&a;">]><network>&b;</network>'
    graph = JSON if "json" in kinds else text.encode(encoding)
    with pytest.raises(InputError, match="declarations are not accepted"):
        load(graph, text.encode(encoding), kinds=kinds)


@pytest.mark.parametrize(
    ("kind", "content", "cause"),
    [
        ("txt", "a b\n", "net.txt:1: a .txt graph must be SNDlib's"),
        ("txt", NATIVE.replace("( b a )", "( b z )"), "net.txt:12: node 'z' is not listed"),
        ("txt", NATIVE.replace("12.50", "12,5"), "net.txt:16: .*'12,5' is not a number"),
        ("txt", NATIVE.partition("  D2")[0], "ends inside its DEMANDS section"),
        ("xml", XML.replace("MBITPERSEC", "ERLANG"), "unknown unit 'ERLANG'"),
        ("json", JSON.replace('"target": 2', '"target": 7'), "a node that is not listed"),
        ("json", "{}", "not valid node-link JSON: 'edges' is missing"),
    ],
)
def test_faults_name_the_place_and_the_cause(load, kind, content, cause):
    with pytest.raises(InputError, match=cause):
        load(content, None, kinds=f"{kind} csv")


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(
    kind=st.sampled_from([*TOWNS, "graphml"]),
    where=st.floats(0, 1),
    cut=st.integers(0, 8),
    text=st.sampled_from(["", "NaN", "null", "-1", "0", "1e999", "[]", "{}", *',()<>"#\n\0é']),
)
def test_damage_gives_a_sample_or_a_message(load, kind, where, cut, text):
    whole = {"txt": NATIVE, "xml": XML, "json": JSON, "graphml": GRAPHML}[kind]
    at = int(where * len(whole))
    with suppress(InputError):
        assert len(load(whole[:at] + text + whole[at + cut :], kinds=f"{kind} csv").flows) == 1


@public_data.needs("zoo")
def test_the_topology_zoo_loads_as_it_is(tmp_path):
    files = sorted(ZOO.glob("*ml"))
    assert files
    for file in files:
        graph, _ = read_graph(file)
        assert graph.number_of_edges() == sum(map(file.read_text().count, ("edge [", "<edge ")))
        first, *others = max(nx.connected_components(graph), key=len)
        rows = "".join(f"#{first},#{other},1\n" for other in others)
        (tmp_path / "t.csv").write_text("src,dst,rate_mbps\n" + rows)
        sample = read_network(file, tmp_path / "t.csv", None, 1e9)
        assert len(sample.flows) == len(others)
        assert len(set(sample.nodes)) == len(graph)
