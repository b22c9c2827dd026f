"""A DataNet graph file, and the files of routes and link rates that go with it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import networkx as nx
import numpy as np

from fairhose.errors import InputError, errors_at
from fairhose.queueing.network import MAX_CLASSES, Ints, Network, Scheduler
from fairhose.queueing.sample import links_along

MAX_NODES = 1000
# What the files call WFQ behaves as Virtual Clock. Textbook WFQ misses their labels by 5%.
POLICIES = {
    "FIFO": Scheduler.FIFO,
    "SP": Scheduler.PRIORITY,
    "WFQ": Scheduler.VIRTUAL_CLOCK,
    "DRR": Scheduler.DRR,
}

Router = Callable[[int, int], list[int]]


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: int
    link_ends: Ints
    link_ports: list[Any]
    network: Network


@dataclass(frozen=True)
class _Ports:
    """What every link that leaves a node has in common."""

    scheduler: int
    queue_of_class: list[int]
    buffer_packets: list[float]
    buffer_bits: list[float]
    share: list[float]


def parse_graph(text: str) -> Graph:
    try:
        graph = nx.parse_gml(text, label="id")
    except (nx.NetworkXError, RecursionError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"not valid GML: {str(error)[:200]}") from None
    nodes = len(graph)
    if nodes > MAX_NODES or set(graph) != set(range(nodes)):
        raise InputError(f"node ids must count from 0, up to at most {MAX_NODES:,} nodes")
    if not graph.is_directed() or not graph.number_of_edges():
        raise InputError("the graph must be directed, and have links")
    ports = []
    for node in range(nodes):
        with errors_at(f"node {node}"):
            ports.append(_ports(graph.nodes[node]))

    edges = list(graph.edges(data=True))
    if len({(tail, head) for tail, head, _ in edges}) < len(edges):
        raise InputError("parallel links are not supported")
    rate = np.array([_numbers(edge, "bandwidth", f"link {u} to {v}: ")[0] for u, v, edge in edges])
    own = [ports[tail] for tail, _, _ in edges]
    # A node with fewer queues than others puts the remaining classes into its last one.
    classes = max(max(len(port.queue_of_class), len(port.share)) for port in ports)

    def table(name: str) -> Any:
        rows = [getattr(port, name) for port in own]
        return np.array([(row + row[-1:] * classes)[:classes] for row in rows])

    network = Network(
        rate_bps=rate,
        scheduler=np.array([port.scheduler for port in own]),
        queue_of_class=table("queue_of_class"),
        buffer_packets=table("buffer_packets"),
        buffer_bits=table("buffer_bits"),
        share=table("share"),
        round_bits=rate,  # a DRR round lasts one time unit
        burst_bits=np.zeros(len(edges)),
        propagation_s=np.zeros(len(edges)),
    )
    ends = np.array([(tail, head) for tail, head, _ in edges])
    return Graph(nodes, ends, [edge.get("port") for _, _, edge in edges], network)


def with_link_rates(graph: Graph, text: str) -> Graph:
    """Each line is source;target;rate. Other links keep the rates in the graph file."""
    link_between = {(u, v): link for link, (u, v) in enumerate(graph.link_ends.tolist())}
    rate = graph.network.rate_bps.copy()
    for line in filter(str.strip, text.splitlines()):
        try:
            tail, head, bandwidth = line.strip().rstrip(";").split(";")
            rate[link_between[int(tail), int(head)]] = float(bandwidth)
        except ValueError:
            raise InputError(f"expected source;target;rate, not {line[:64]!r}") from None
        except KeyError:
            raise InputError(f"{line[:64]!r} names a link that the graph lacks") from None
    return replace(graph, network=replace(graph.network, rate_bps=rate, round_bits=rate))


def parse_routing(text: str, graph: Graph) -> Router:
    """Reads a list of paths (2021) or a matrix of output ports (2020 and 2022)."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    return (_path_list if ";" in text else _port_matrix)(lines, graph)


def _ports(node: dict[str, Any]) -> _Ports:
    policy = str(node.get("schedulingPolicy", "FIFO"))
    if policy not in POLICIES:
        raise InputError(f"unsupported schedulingPolicy {policy[:64]!r}")
    in_bits = "bufferSizes" in node
    buffers = _numbers(node, "bufferSizes" if in_bits else "queueSizes")
    queues = 1 if policy == "FIFO" else len(buffers)
    if queues > MAX_CLASSES:
        raise InputError(f"{queues} queues; the limit is {MAX_CLASSES}")
    weights = _numbers(node, "schedulingWeights") if policy in ("WFQ", "DRR") else [100.0] * queues
    if len(weights) != queues:
        raise InputError(f"{len(weights)} schedulingWeights for {queues} queues")
    queue_of_class = list(range(queues))
    if "tosToQoSqueue" in node:
        groups = str(node["tosToQoSqueue"]).split(";")
        owner = {tos.strip(): q for q, group in enumerate(groups) for tos in group.split(",")}
        if len(groups) > queues or set(owner) != set(map(str, range(len(owner)))):
            raise InputError(f"tosToQoSqueue must put ToS 0, 1, ... into its {queues} queues")
        queue_of_class = [owner[str(tos)] for tos in range(len(owner))]
    unlimited = [np.inf] * queues
    return _Ports(
        POLICIES[policy],
        queue_of_class,
        unlimited if in_bits else buffers,
        buffers if in_bits else unlimited,
        [weight / 100 for weight in weights],
    )


def _numbers(attributes: dict[str, Any], name: str, place: str = "") -> list[float]:
    if name not in attributes:
        raise InputError(f"{place}{name} is missing")
    try:
        return [float(item) for item in str(attributes[name]).split(",")]
    except ValueError:
        raise InputError(f"{place}{name} {str(attributes[name])[:64]!r} is not numbers") from None


def _path_list(lines: list[str], graph: Graph) -> Router:
    link_between = {(str(u), str(v)): i for i, (u, v) in enumerate(graph.link_ends.tolist())}
    routes = {}
    for line in lines:
        route = [node.strip() for node in line.rstrip(";").split(";")]
        routes[route[0], route[-1]] = route

    def links(src: int, dst: int) -> list[int]:
        if (route := routes.get((str(src), str(dst)))) is None:
            raise InputError("no route is listed")
        return links_along(route, link_between)

    return links


def _port_matrix(lines: list[str], graph: Graph) -> Router:
    rows = [[port.strip() for port in line.rstrip(",").split(",")] for line in lines]
    if len(rows) != graph.nodes or any(len(row) != graph.nodes for row in rows):
        raise InputError(f"expected {graph.nodes} lines of {graph.nodes} ports")
    links_out = enumerate(zip(graph.link_ends.tolist(), graph.link_ports, strict=True))
    exits = {(tail, str(port)): (link, head) for link, ((tail, head), port) in links_out}

    def links(src: int, dst: int) -> list[int]:
        path, visited, node = [], set(), src
        while node != dst:
            if node in visited:
                raise InputError(f"routing loop: the route comes back to node {node}")
            visited.add(node)
            if (step := exits.get((node, rows[node][dst]))) is None:
                raise InputError(f"node {node} has no port {rows[node][dst][:64]}")
            link, node = step
            path.append(link)
        return path

    return links
