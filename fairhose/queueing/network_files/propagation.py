"""Each link's propagation delay: as stated, or from its length, or from where its ends lie."""

from collections import Counter

import networkx as nx
import numpy as np
from scipy.sparse.linalg import spsolve

from fairhose.errors import InputError
from fairhose.queueing.network import Floats
from fairhose.queueing.network_files import attributes
from fairhose.queueing.network_files.attributes import Attributes, Stated

FIBRE_KM_PER_S = 200_000
EARTH_RADIUS_KM = 6371

_IN_FIBRE = f"at {FIBRE_KM_PER_S // 1000} km per ms"
_EXAMPLE = "delay_ms or length_km"
_AXES = (("longitude", "lon", "lng", "long"), ("latitude", "lat"))


def link_delays(graph: nx.MultiGraph, notes: list[str]) -> list[float]:
    """In seconds, in the order of the graph's edges."""
    unread_on_graph: set[str] = set()
    graph_wide = _stated(graph.graph, {}, unread_on_graph)
    stated, unread = [], []
    for tail, head, link in graph.edges(data=True):
        unread.append(set(unread_on_graph))
        with attributes.about_link(tail, head):
            stated.append(_stated(link, graph.graph, unread[-1]) or graph_wide)
    known = {} if all(stated) else _coordinates(graph, notes)
    points = known | _estimated_points(graph, known)
    delays = []
    for (tail, head), delay, names in zip(graph.edges(), stated, unread, strict=True):
        if not delay and tail in points:
            source = "coordinates" if tail in known and head in known else "estimated coordinates"
            km = _great_circle_km(points[tail], points[head])
            delay = Stated(f"{source} {_IN_FIBRE}", km / FIBRE_KM_PER_S)
        if not delay and names:
            with attributes.about_link(tail, head):
                raise InputError(attributes.unknown_unit(names, _EXAMPLE))
        delays.append(delay)
    notes.append(_sources(delays))
    if guessed := [node for node in graph if node in points and node not in known]:
        shown = ", ".join(map(repr, guessed[:3])) + (", ..." if len(guessed) > 3 else "")
        notes.append(
            f"nodes without coordinates ({len(guessed):,}: {shown}) are placed amid their "
            "neighbours, so delays through them may be too low"
        )
    if any(unread):
        notes.append(f"not used: {attributes.unknown_unit(set().union(*unread), _EXAMPLE)}")
    return [delay.value if delay else 0.0 for delay in delays]


def _stated(link: Attributes, graph: Attributes, unread: set[str]) -> Stated | None:
    if delay := attributes.DELAY.read(link, graph, unread):
        return delay
    if rtt := attributes.ROUND_TRIP.read(link, graph, unread):
        return Stated(f"half of {rtt.name}", rtt.value / 2)
    if length := attributes.LENGTH.read(link, graph, unread):
        return Stated(f"{length.name} {_IN_FIBRE}", length.value / FIBRE_KM_PER_S)
    return None


def _sources(delays: list[Stated | None]) -> str:
    if not any(delays):
        return "propagation is 0, since the file gives no delays, lengths or coordinates in degrees"
    counts = Counter(
        f"from {delay.name}" if delay else "unknown and taken as 0" for delay in delays
    )
    said = ", ".join(f"{count:,} {source}" for source, count in counts.most_common())
    return f"propagation delays: {said}"


def _coordinates(graph: nx.MultiGraph, notes: list[str]) -> dict[str, Floats]:
    """Points on the unit sphere. Positions in a drawing give none."""
    points = {}
    for node, own in graph.nodes(data=True):
        given = {name.lower(): str(value) for name, value in own.items()}
        try:
            lon, lat = (float(next(filter(None, map(given.get, names)), "")) for names in _AXES)
        except ValueError:
            continue
        if abs(lon) > 360 or abs(lat) > 90:
            notes.append(
                f"coordinates are ignored: node {node!r} is at longitude {lon:g} and latitude "
                f"{lat:g}, which are not degrees"
            )
            return {}
        if np.isfinite(lon + lat):
            lon, lat = np.radians([lon, lat])
            points[node] = np.array([np.cos(lon), np.sin(lon), np.tan(lat)]) * np.cos(lat)
    return points


def _estimated_points(graph: nx.MultiGraph, known: dict[str, Floats]) -> dict[str, Floats]:
    """Puts each other node at the mean of its neighbours, where links lead to a known one.

    A junction on a cable then lies on the way, and adds nothing to the cable's length.
    """
    cables = nx.Graph(graph.edges())
    parts = (part for part in nx.connected_components(cables) if not part.isdisjoint(known))
    reached = set().union(*parts)
    free = [node for node in cables if node in reached and node not in known]
    if not free:
        return {}
    fixed = [node for node in cables if node in known]
    laplacian = nx.laplacian_matrix(cables, free + fixed).astype(float)[: len(free)]
    pull = -laplacian[:, len(free) :] @ np.array([known[node] for node in fixed])
    solved = spsolve(laplacian[:, : len(free)].tocsc(), pull).reshape(-1, 3)
    return dict(zip(free, solved, strict=True))


def _great_circle_km(a: Floats, b: Floats) -> float:
    return EARTH_RADIUS_KM * float(np.arctan2(np.linalg.norm(np.cross(a, b)), a @ b))
