"""The forms of a traffic file, and how its rows name nodes."""

import unicodedata

import pytest

from fairhose.errors import InputError
from fairhose.formats.table import Table

LINE = """graph [ rate_mbps 1000
  node [ id 0 label "a" ] node [ id 1 label "b, DC" ] node [ id 2 label "cafe&#769;" ]
  node [ id 3 label "Hub" ] node [ id 4 label "Hub" ] node [ id 5 label 0 ] node [ id 6 label "" ]
  edge [ source 0 target 3 ] edge [ source 3 target 4 ] edge [ source 4 target 1 ]
  edge [ source 1 target 2 ] ]"""
HEADER = "src,dst,rate_mbps\n"


def flows(sample):
    rows = zip(sample.src, sample.dst, sample.flows.rate_bps / 1e6, strict=True)
    return [(sample.nodes[src], sample.nodes[dst], mbps) for src, dst, mbps in rows]


@pytest.mark.parametrize("form", ["NFC", "NFD"])
@pytest.mark.parametrize(
    "text",
    [
        HEADER + 'a,a,0\na,café,1.5\ncafé,café,9\n"b, DC",a,2\n"b, DC","b, DC",\n',
        'src,dst,rate_mbps,loss,packet_loss,source_ip\na,café,1.5,0,,\n"b, DC",a,2,0,,\n',
        ',a,"b, DC",café\na,0,0,1.5\n"b, DC",2,7,\ncafé,0,0,0\n',
        "March\n\nsrc;café;a;b, DC;\na;1,5;x;0;\nb, DC;-;2;x;\n",
        "Mbit/s\ta\tcafé\r\na\t\t1.5\r\nb, DC\t2\t0\r\n",
    ],
)
def test_each_form_gives_the_same_flows(load, text, form):
    sample = load(LINE, unicodedata.normalize(form, text))
    assert flows(sample) == [("a", "café", 1.5), ("b, DC", "a", 2)]


def test_a_matrix_of_numbered_nodes(load):
    graph = "graph [ rate_mbps 9 node [ id 1 ] node [ id 2 ] edge [ source 1 target 2 ] ]"
    assert flows(load(graph, ",2\n1,2\n")) == [("1", "2", 2)]


def test_what_is_left_out_is_named(load):
    notes = load(LINE, "src,dst,rate_mbps,tos\na,café,1,3\na,a,5,3\n").notes
    assert notes[0].endswith("ignored: tos")
    assert notes[1].endswith("left out: 1")


def test_any_table_yields_composed_names(tmp_path):
    (tmp_path / "t.csv").write_text("src\ncafe\u0301\n", "utf-8")
    assert list(Table(tmp_path / "t.csv", ["src"])) == [["caf\xe9"]]


def test_nodes_that_share_a_label_are_named_with_their_ids(load):
    sample = load(LINE, HEADER + "Hub#3,#4,1\na,#1,1\n", "src,dst,path\na,#1,a>Hub#3>Hub#4>#1\n")
    assert sample.nodes == ["a", "b, DC", "café", "Hub#3", "Hub#4", "0", "6"]
    assert flows(sample) == [("Hub#3", "Hub#4", 1), ("a", "b, DC", 1)]
    with pytest.raises(InputError, match=r"routes.csv:2: 2 nodes .* write 'Hub#3' or 'Hub#4'"):
        load(LINE, HEADER, "src,dst,path\na,#1,a>Hub>Hub>#1\n")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER + "a,Hub,1\n", "csv:2: 2 nodes are called 'Hub'; write 'Hub#3' or 'Hub#4'"),
        (HEADER + "a,2,1\n", "csv:2: unknown node '2'; the node with that id is called 'café'"),
        (HEADER + "a,6,1\n", "csv:2: no path leads from 'a' to '6'"),
        ("src,dst,mbps\na,café,1\n", "csv:1: the header lacks the column 'rate_mbps'"),
        ("8,9\n9,8\n", "csv:1: the header must name the columns src,dst,rate_mbps, or else"),
        ("a,café\n0,1\n2,0\n", "csv:1: the first row of a matrix must begin with a corner"),
        (",a,café\na,0\n", "csv:2: 1 rates, but the header has 2 nodes"),
        (",a,a\ncafé,1,1\n", "csv:1: a node has two columns"),
        (",a\ncafé,1\ncafé,1\n", "csv:3: 'café' has two rows"),
        ("Gbps,a\ncafé,1\n", "csv:1: a matrix must be in Mbit/s"),
    ],
)
def test_a_fault_is_named_with_its_line(load, text, cause):
    with pytest.raises(InputError, match=cause):
        load(LINE, text)
