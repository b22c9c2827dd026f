"""The links that each pair of nodes uses: as a CSV file lists them, or the shortest."""

from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import dijkstra

from fairhose.formats.table import Table
from fairhose.queueing.network import Floats, Ints
from fairhose.queueing.network_files.nodes import Nodes
from fairhose.queueing.sample import links_along

Pair = tuple[int, int]

# Added to each link's delay, so that of equally long paths the one with fewer links wins.
_HOP_S = 1e-12


def read_routes(path: Path, nodes: Nodes, link_ends: Ints) -> dict[Pair, list[int]]:
    names = nodes.names
    link_between = {(names[u], names[v]): link for link, (u, v) in enumerate(link_ends.tolist())}
    table, routes = Table(path, ("src", "dst", "path")), {}
    for src, dst, cell in table:
        pair = table.parsed(nodes.position, src), table.parsed(nodes.position, dst)
        if pair[0] == pair[1]:
            continue
        steps = [step.strip() for step in cell.split(">")]
        route = [table.parsed(nodes.position, step) for step in steps] if len(steps) > 1 else []
        if not route or (route[0], route[-1]) != pair:
            wanted = f"{src}>...>{dst}"[:99]
            raise table.error(f"the path must read {wanted!r}, not {cell[:64]!r}")
        if pair in routes:
            raise table.error(f"a second route from {src!r} to {dst!r}")
        routes[pair] = table.parsed(links_along, [names[node] for node in route], link_between)
    return routes


def shortest_routes(
    pairs: Iterable[Pair], nodes: int, link_ends: Ints, propagation_s: Floats
) -> dict[Pair, list[int]]:
    """By the least propagation delay. A pair that no path joins is left out."""
    lengths = csr_matrix((propagation_s + _HOP_S, tuple(link_ends.T)), shape=(nodes, nodes))
    link_between = {(u, v): link for link, (u, v) in enumerate(link_ends.tolist())}
    routes = {}
    for src, from_src in groupby(sorted(pairs), key=lambda pair: pair[0]):
        previous = dijkstra(lengths, indices=src, return_predecessors=True)[1].tolist()
        for pair in from_src:
            node, links = pair[1], []
            while previous[node] >= 0:
                links.append(link_between[previous[node], node])
                node = previous[node]
            if links:
                routes[pair] = links[::-1]
    return routes
