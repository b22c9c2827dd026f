"""A user's own network: a GML or GraphML graph, a traffic CSV, and optionally a routes CSV."""

import difflib
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import networkx as nx
import numpy as np

from fairhose.errors import InputError
from fairhose.fabric.document import unknown
from fairhose.fabric.table import Table, column_name
from fairhose.fabric.text import read_text
from fairhose.queueing.network import MAX_CLASSES, Flows, Network, Scheduler, Source
from fairhose.queueing.sample import Sample, links_along

MAX_GRAPH_MIB = 16
MAX_FLOWS = 500_000

_LINK_DEFAULTS: dict[str, Any] = {
    "rate_mbps": None,
    "propagation_ms": 0,
    "buffer_packets": None,
    "buffer_bytes": None,
    "burst_bytes": 0,
    "scheduler": "fifo",
    "weights": None,
}
_FLOW_DEFAULTS = {
    "class": "0",
    "source": "poisson",
    "packet_bytes": "1514",
    "on_ms": "0",
    "off_ms": "0",
}
_DEFAULT_BUFFER_PACKETS = 100
_PARSER_ERRORS = (nx.NetworkXError, ParseError, RecursionError, LookupError, ValueError, TypeError)


@dataclass(frozen=True)
class _Flow:
    line: int
    pair: tuple[str, str]
    rate_bps: float
    traffic_class: int
    source: Source
    sizes: tuple[tuple[float, float], ...]
    on_s: float
    off_s: float


class _OpenTable(Table):
    """A table some of whose columns, or cells, may be left out."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        super().__init__(path, columns)
        self.text = unicodedata.normalize("NFC", self.text)

    def records(self, defaults: dict[str, str]) -> Iterator[dict[str, str]]:
        header = [column_name(cell) for cell in next(self._filled_rows(), [])]
        if typo := _misspelt(header, [*self.columns, *defaults], likeness=0.65):
            raise self.error(typo)
        self.columns = [*self.columns, *(name for name in defaults if name in header)]
        for row in self:
            cells = dict(zip(self.columns, row, strict=True))
            yield cells | {name: cells.get(name) or defaults[name] for name in defaults}


def read_network(graph_file: Path, traffic_file: Path, routes_file: Path | None = None) -> Sample:
    """Pairs without a listed route take a path of the fewest links."""
    graph = _graph(graph_file)
    link_between = {ends: link for link, ends in enumerate(graph.edges)}
    wanted = list(_traffic(traffic_file, graph))
    classes = 1 + max((flow.traffic_class for flow in wanted), default=0)
    network = _network(graph_file, graph, classes)
    listed = _routes(routes_file, link_between) if routes_file else {}

    @cache
    def shortest(src: str, dst: str) -> list[int]:
        return links_along(nx.bidirectional_shortest_path(graph, src, dst), link_between)

    paths = []
    for flow in wanted:
        try:
            paths.append(listed.get(flow.pair) or shortest(*flow.pair))
        except nx.NetworkXNoPath:
            cause = "no path leads from {!r} to {!r}".format(*flow.pair)
            raise InputError(f"{traffic_file}:{flow.line}: {cause}") from None
    tables = {sizes: number for number, sizes in enumerate(dict.fromkeys(f.sizes for f in wanted))}
    plain = ("traffic_class", "source", "on_s", "off_s")
    columns: dict[str, Any] = {name: [getattr(flow, name) for flow in wanted] for name in plain}
    try:
        flows = Flows.of(
            [flow.rate_bps for flow in wanted],
            paths,
            sizes=[dict(sizes) for sizes in tables],
            size_table=[tables[flow.sizes] for flow in wanted],
            **columns,
        )
    except InputError as error:
        raise InputError(f"{traffic_file}: {error}") from None
    position = {name: number for number, name in enumerate(graph)}
    ends = np.array([(position[tail], position[head]) for tail, head in graph.edges])
    return Sample(str(graph_file), list(graph), ends, network, flows)


def _graph(path: Path) -> nx.DiGraph:
    """Directed, with nodes named by their labels, and the graph's defaults on every link."""
    suffix = path.suffix.lower()
    if suffix not in (".gml", ".graphml"):
        raise InputError(f"{path}: a graph must be a .gml or .graphml file")
    text = unicodedata.normalize("NFC", read_text(path, MAX_GRAPH_MIB))
    if suffix == ".graphml" and "<!ENTITY" in text:
        raise InputError(f"{path}: XML entity declarations are not accepted")
    try:
        # networkx reads other than ASCII in GML only as character references.
        ascii_text = text.encode("ascii", "xmlcharrefreplace").decode()
        parsed = nx.parse_gml(ascii_text, "id") if suffix == ".gml" else nx.parse_graphml(text)
    except (*_PARSER_ERRORS, AttributeError) as error:
        raise InputError(f"{path}: not valid {suffix[1:].upper()}: {str(error)[:200]}") from None
    name_of = {node: str(label).strip() for node, label in parsed.nodes(data="label") if label}
    name_of = {node: name_of.get(node, str(node)) for node in parsed}
    graph = nx.DiGraph()
    for name in name_of.values():
        if name in graph:
            raise InputError(f"{path}: two nodes are called {name!r}")
        graph.add_node(name)
    declared = parsed.graph.get("edge_default")
    defaults = parsed.graph | (declared if isinstance(declared, dict) else {})
    named = {tuple(defaults), *(tuple(attributes) for *_, attributes in parsed.edges(data=True))}
    for names in named:
        if typo := _misspelt(names, list(_LINK_DEFAULTS)):
            raise InputError(f"{path}: {typo}")
    for u, v, attributes in parsed.to_directed().edges(data=True):
        tail, head = name_of[u], name_of[v]
        if graph.has_edge(tail, head):
            raise InputError(f"{path}: {tail!r} has two links to {head!r}; put a node on one")
        graph.add_edge(tail, head, settings=defaults | attributes)
    if not graph.number_of_edges():
        raise InputError(f"{path}: the graph has no links")
    return graph


def _network(path: Path, graph: nx.DiGraph, classes: int) -> Network:
    links = []
    for tail, head, attributes in graph.edges(data="settings"):
        try:
            links.append(_link(attributes, classes))
        except InputError as error:
            raise InputError(f"{path}: link {tail!r} to {head!r}: {error}") from None
    columns: dict[str, Any] = {name: [link[name] for link in links] for name in links[0]}
    width = max(map(len, columns["weights"]))
    columns["weights"] = [row + [min(row)] * (width - len(row)) for row in columns["weights"]]
    try:
        return Network.of(**columns)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _link(attributes: dict[str, Any], classes: int) -> dict[str, Any]:
    given = _LINK_DEFAULTS | attributes
    if given["rate_mbps"] is None:
        raise InputError("rate_mbps is missing; set it on the link, or on the graph for all links")
    if given["buffer_packets"] is None and given["buffer_bytes"] is None:
        given["buffer_packets"] = _DEFAULT_BUFFER_PACKETS

    def amount(name: str, least: float = 0) -> float:
        return math.inf if given[name] is None else _number(name, given[name], least)

    scheduler = _choice(Scheduler, "scheduler", str(given["scheduler"]))
    weights = [1.0] * classes
    if given["weights"] is not None and scheduler not in (Scheduler.FIFO, Scheduler.PRIORITY):
        items = re.split(r"[\s,;:]+", str(given["weights"]).strip())
        weights = [_number("weights", item, 1e-9) for item in items]
        if not classes <= len(weights) <= MAX_CLASSES:
            raise InputError(f"{len(weights)} weights; it needs {classes} to {MAX_CLASSES}")
    return {
        "rate_bps": amount("rate_mbps", 1e-9) * 1e6,
        "propagation_s": amount("propagation_ms") / 1e3,
        "buffer_packets": amount("buffer_packets", 1),
        "buffer_bits": amount("buffer_bytes", 1) * 8,
        "burst_bits": amount("burst_bytes") * 8,
        "scheduler": scheduler,
        "weights": weights,
    }


def _traffic(path: Path, graph: nx.DiGraph) -> Iterator[_Flow]:
    table = _OpenTable(path, ("src", "dst", "rate_mbps"))
    for count, row in enumerate(table.records(_FLOW_DEFAULTS)):
        if count == MAX_FLOWS:
            raise table.error(f"more than the limit of {MAX_FLOWS:,} flows")
        for name in (row["src"], row["dst"]):
            if name not in graph:
                raise table.error(unknown("node", name, list(graph)))
        if row["src"] == row["dst"]:
            raise table.error(f"{row['src']!r} cannot send to itself")
        rate, kind, on, off = (
            table.amount(row[name], name) for name in ("rate_mbps", "class", "on_ms", "off_ms")
        )
        if kind not in range(MAX_CLASSES):
            raise table.error(f"class {row['class']!r} is not one of 0 to {MAX_CLASSES - 1}")
        try:
            source = _choice(Source, "source", row["source"])
        except InputError as error:
            raise table.error(str(error)) from None
        if source == Source.ON_OFF and not (on and off):
            raise table.error("an on_off source needs on_ms and off_ms")
        sizes, pair = _sizes(table, row["packet_bytes"]), (row["src"], row["dst"])
        yield _Flow(table.line, pair, rate * 1e6, int(kind), source, sizes, on / 1e3, off / 1e3)


def _sizes(table: Table, cell: str) -> tuple[tuple[float, float], ...]:
    """One size, or sizes with their odds, such as `64:1 1514:2`."""
    items = [item.partition(":") for item in cell.split()]
    if len(items) > 1 and not all(colon for _, colon, _ in items):
        raise table.error(f"packet_bytes {cell[:64]!r}: write one size, or 64:1 1514:2")
    sizes = {
        8 * table.amount(size, "packet_bytes"): table.amount(odds or "1", "packet_bytes")
        for size, _, odds in items
    }
    if len(sizes) < len(items) or any(bits % 8 or not bits for bits in sizes):
        raise table.error(f"packet_bytes {cell[:64]!r}: sizes must be whole, positive and differ")
    if not any(sizes.values()):
        raise table.error(f"packet_bytes {cell[:64]!r}: the odds are all 0")
    return tuple(sizes.items())


def _routes(path: Path, link_between: dict[tuple[str, str], int]) -> dict[Any, list[int]]:
    table, routes = _OpenTable(path, ("src", "dst", "path")), {}
    for src, dst, cell in table:
        route = [node.strip() for node in cell.split(">")]
        if len(route) < 2 or (route[0], route[-1]) != (src, dst):
            raise table.error(f"the path must read {f'{src}>...>{dst}'[:99]!r}, not {cell[:64]!r}")
        if (src, dst) in routes:
            raise table.error(f"a second route from {src!r} to {dst!r}")
        try:
            routes[src, dst] = links_along(route, link_between)
        except InputError as error:
            raise table.error(str(error)) from None
    return routes


def _number(name: str, value: object, least: float) -> float:
    try:
        number = float(str(value))
    except ValueError:
        raise InputError(f"{name} {str(value)[:64]!r} is not a number") from None
    if not least <= number < math.inf:
        raise InputError(f"{name} is {number:g}; it must be finite and at least {least:g}")
    return number


def _choice(kinds: Any, what: str, name: str) -> Any:
    key = re.sub(r"[\s/-]+", "_", name.strip()).upper()
    if key not in kinds.__members__:
        options = ", ".join(kinds.__members__).lower()
        raise InputError(f"unknown {what} {name[:64]!r}; expected one of {options}")
    return kinds[key]


def _misspelt(names: Sequence[str], known: Sequence[str], likeness: float = 0.8) -> str | None:
    """Other tools add names of their own, so only a near miss of ours is an error."""
    absent = [name for name in known if name not in names]
    for name in set(map(str, names)) - {*known, "weight"}:
        if close := difflib.get_close_matches(name.lower()[:64], absent, 1, likeness):
            return f"unknown name {name[:64]!r}; did you mean {close[0]!r}?"
    return None
