"""A graph file in any format, as a networkx multigraph with the file's own ids and attributes."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import networkx as nx

from fairhose.errors import InputError
from fairhose.formats.text import read_text
from fairhose.queueing.network_files import sndlib
from fairhose.queueing.network_files.attributes import number
from fairhose.queueing.network_files.sndlib import SndlibDemand
from fairhose.queueing.network_files.xml_file import read_xml

MAX_GRAPH_MIB = 16

_PARSER_ERRORS = (
    nx.NetworkXError,
    ElementTree.ParseError,
    RecursionError,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
)
_GML_TOKEN = re.compile(
    r'"[^"]*"|(?P<comment>#.*)|(?P<graph>\bgraph\s*\[)|(?P<key>\bkey\b)'
    r"|(?<![\w.])(?P<mantissa>\d+)(?=[eE][+-]?\d)"
)


def read_graph(path: Path) -> tuple[nx.MultiGraph, list[SndlibDemand]]:
    """The graph, and the demands that the file holds, which name nodes by their ids."""
    suffix = path.suffix.lower()
    if suffix in (".graphml", ".xml"):
        root = read_xml(path, MAX_GRAPH_MIB)
        if root.tag.rpartition("}")[2] == "network":
            return sndlib.from_xml(root, path)
        with _parsing(path, "GraphML"):
            return _graphml(root), []
    if suffix not in (".gml", ".json", ".txt"):
        raise InputError(f"{path}: a graph must be a .gml, .graphml, .json, .xml or .txt file")
    text = read_text(path, MAX_GRAPH_MIB)
    if suffix == ".txt":
        return sndlib.from_text(text, path)
    with _parsing(path, "GML" if suffix == ".gml" else "node-link JSON"):
        return (_gml(text), []) if suffix == ".gml" else _node_link(text)


@contextmanager
def _parsing(path: Path, form: str) -> Iterator[None]:
    try:
        yield
    except _PARSER_ERRORS as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{path}: not valid {form}: {cause[:200]}") from None


def _gml(text: str) -> nx.MultiGraph:
    """Rewrites the few forms that networkx refuses or misreads, and leaves the rest to it."""

    def rewritten(token: re.Match[str]) -> str:
        return {
            "comment": "",  # a lone quote in one would open a string
            "graph": f"{token[0]} multigraph 1 ",  # the Zoo has parallel links without it
            "key": "Key",  # parallel links may repeat one
            "mantissa": f"{token[0]}.",  # 1e-3 would be read as 1
        }.get(token.lastgroup or "", token[0])

    # networkx reads other than ASCII only as character references.
    text = _GML_TOKEN.sub(rewritten, "\n".join(text.splitlines()))
    return nx.parse_gml(text.encode("ascii", "xmlcharrefreplace").decode(), "id")


def _graphml(root: ElementTree.Element) -> nx.MultiGraph:
    # networkx would keep only the last of parallel links with the same id or key.
    for index, edge in enumerate(root.iterfind(".//{*}edge")):
        edge.set("id", str(index))
    graph = nx.parse_graphml(ElementTree.tostring(root, "unicode"), force_multigraph=True)
    graph.graph |= graph.graph.pop("edge_default")
    return graph


def _node_link(text: str) -> tuple[nx.MultiGraph, list[SndlibDemand]]:
    data = json.loads(text)
    edges = [edge | {"key": None} for edge in data["links" if "links" in data else "edges"]]
    graph = nx.node_link_graph(data | {"multigraph": True, "edges": edges}, edges="edges")
    graph.graph = dict(graph.graph)
    if len(graph) != len(data["nodes"]):
        raise ValueError("a node's id is repeated, or a link ends at a node that is not listed")
    for _, node in graph.nodes(data=True):
        if isinstance(node.get("pos"), list) and len(node["pos"]) == 2:
            node["lon"], node["lat"] = node["pos"]
    return graph, [
        SndlibDemand(src, dst, number(f"the demand from {src} to {dst}", mbps) * 1e6)
        for src, row in graph.graph.pop("demands", {}).items()
        for dst, mbps in row.items()
    ]
