"""Puts a graph, its traffic and its routes together as one sample."""

from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np

from fairhose.errors import InputError, errors_at
from fairhose.queueing.network import Flows
from fairhose.queueing.network_files.graphs import read_graph
from fairhose.queueing.network_files.links import build_network
from fairhose.queueing.network_files.nodes import Nodes
from fairhose.queueing.network_files.routes import read_routes, shortest_routes
from fairhose.queueing.network_files.traffic import StatedFlow, demand_flows, read_traffic
from fairhose.queueing.sample import Sample


def read_network(
    graph_file: Path,
    traffic_file: Path | None = None,
    routes_file: Path | None = None,
    default_rate_bps: float | None = None,
) -> Sample:
    """Without a traffic file, the flows are the demands in the graph's file."""
    notes: list[str] = []
    graph, demands = read_graph(graph_file)
    with errors_at(graph_file):
        nodes = Nodes(graph)
    if traffic_file:
        wanted = read_traffic(traffic_file, nodes, notes)
    elif demands:
        wanted = demand_flows(demands, graph_file, nodes, notes, id_mark="#")
    else:
        raise InputError(f"{graph_file}: a graph file without demands needs --traffic FILE.csv")
    classes = 1 + max((flow.traffic_class for flow in wanted), default=0)
    named = nx.relabel_nodes(graph, dict(zip(graph, nodes.names, strict=True)))
    with errors_at(graph_file):
        links, network = build_network(named, classes, default_rate_bps, notes)
    ends = np.array([[nodes.position(name) for name in link] for link in links])

    routes = read_routes(routes_file, nodes, ends) if routes_file else {}
    unlisted = {flow.pair for flow in wanted} - routes.keys()
    routes |= shortest_routes(unlisted, len(graph), ends, network.propagation_s)
    for flow in wanted:
        if flow.pair not in routes:
            src, dst = (nodes.names[node] for node in flow.pair)
            raise InputError(f"{flow.place}: no path leads from {src!r} to {dst!r}")
    with errors_at(traffic_file or graph_file):
        flows = _flows(wanted, [routes[flow.pair] for flow in wanted])
    return Sample(str(graph_file), nodes.names, ends, network, flows, notes=notes)


def _flows(wanted: list[StatedFlow], paths: list[list[int]]) -> Flows:
    tables = {sizes: number for number, sizes in enumerate(dict.fromkeys(f.sizes for f in wanted))}
    plain = ("traffic_class", "source", "on_s", "off_s")
    columns: dict[str, Any] = {name: [getattr(flow, name) for flow in wanted] for name in plain}
    return Flows.of(
        [flow.rate_bps for flow in wanted],
        paths,
        sizes=[dict(sizes) for sizes in tables],
        size_table=[tables[flow.sizes] for flow in wanted],
        **columns,
    )
