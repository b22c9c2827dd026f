"""A graph's edges as a network of queues, with at most one link from a node to another."""

import math
import re
from collections import defaultdict
from typing import Any

import networkx as nx

from fairhose.errors import InputError
from fairhose.queueing.network import MAX_CLASSES, Network, Scheduler
from fairhose.queueing.network_files import attributes
from fairhose.queueing.network_files.attributes import DELAY, RATE, Attributes
from fairhose.queueing.network_files.propagation import link_delays
from fairhose.queueing.network_files.rates import link_rates

_QUEUE_DEFAULTS: dict[str, Any] = {
    "buffer_packets": None,
    "buffer_bytes": None,
    "burst_bytes": 0,
    "scheduler": "fifo",
    "weights": None,
}
_KNOWN_NAMES = (*_QUEUE_DEFAULTS, RATE.usual_name, DELAY.usual_name, "delay_ms", "latency_ms")
_DEFAULT_BUFFER_PACKETS = 100

_Link = dict[str, Any]  # the arguments of `Network.of`


def build_network(
    graph: nx.MultiGraph, classes: int, default_bps: float | None, notes: list[str]
) -> tuple[list[tuple[str, str]], Network]:
    """The names of each link's ends, and the links. The graph's nodes must be names."""
    graph.remove_edges_from(list(nx.selfloop_edges(graph, keys=True)))
    if not graph.number_of_edges():
        raise InputError("the graph has no links")
    _tidy_attributes([graph.graph, *(own for *_, own in graph.edges(data=True))])
    rates, delays = link_rates(graph, default_bps, notes), link_delays(graph, notes)
    between = defaultdict(list)
    for (tail, head, own), rate, delay in zip(graph.edges(data=True), rates, delays, strict=True):
        with attributes.about_link(tail, head):
            queues = _queues(_QUEUE_DEFAULTS | graph.graph | own, classes)
        between[tail, head].append(queues | {"rate_bps": rate, "propagation_s": delay})
    if parallel := {ends: members for ends, members in between.items() if len(members) > 1}:
        notes.append(_parallel_note(parallel))
    links = {ends: _bundle(members) for ends, members in between.items()}
    if not graph.is_directed():
        links |= {(head, tail): link for (tail, head), link in links.items()}
    rows = list(links.values())
    columns: dict[str, Any] = {name: [link[name] for link in rows] for name in rows[0]}
    width = max(map(len, columns["weights"]))
    columns["weights"] = [row + [min(row)] * (width - len(row)) for row in columns["weights"]]
    return list(links), Network.of(**columns)


def _tidy_attributes(holders: list[dict[str, Any]]) -> None:
    """Drops empty values, and refuses a misspelt name."""
    for holder in holders:
        for name in [name for name, value in holder.items() if value in (None, "")]:
            del holder[name]
    for names in dict.fromkeys(map(tuple, holders)):
        absent = [name for name in _KNOWN_NAMES if name not in names]
        for name in names:
            if not _is_expected(name) and (typo := attributes.misspelt(name, absent)):
                raise InputError(typo)


def _is_expected(name: str) -> bool:
    if name in (*_KNOWN_NAMES, "weight") or name.endswith("_unit"):
        return True
    return any((unit := kind.unit_in(name)) == "" or kind.scale(unit) for kind in (RATE, DELAY))


def _shortest(parallel: list[_Link]) -> list[_Link]:
    """Routing by the least delay spreads traffic over these alone."""
    least = min(link["propagation_s"] for link in parallel)
    return [link for link in parallel if math.isclose(link["propagation_s"], least)]


def _bundle(parallel: list[_Link]) -> _Link:
    used = _shortest(parallel)
    fastest = max(used, key=lambda link: link["rate_bps"])
    return fastest | {"rate_bps": sum(link["rate_bps"] for link in used)}


def _parallel_note(parallel: dict[tuple[str, str], list[_Link]]) -> str:
    tail, head = next(iter(parallel))
    others = f" and {len(parallel) - 1:,} more" if len(parallel) > 1 else ""
    note = f"parallel links ({tail!r} to {head!r}{others}) are merged, and their rates added"
    if any(len(_shortest(members)) < len(members) for members in parallel.values()):
        note += "; where their delays differ, only the shortest are used"
    return note


def _queues(given: Attributes, classes: int) -> _Link:
    def amount(name: str, least: float = 0) -> float:
        return math.inf if given[name] is None else attributes.number(name, given[name], least)

    scheduler = attributes.choice(Scheduler, "scheduler", str(given["scheduler"]))
    weights = [1.0] * classes
    if given["weights"] is not None and scheduler not in (Scheduler.FIFO, Scheduler.PRIORITY):
        items = re.split(r"[\s,;:]+", str(given["weights"]).strip("[] "))
        weights = [attributes.number("weights", item, 1e-9) for item in items]
        if not classes <= len(weights) <= MAX_CLASSES:
            raise InputError(f"{len(weights)} weights; it needs {classes} to {MAX_CLASSES}")
    no_limit = given["buffer_packets"] is None and given["buffer_bytes"] is None
    return {
        "buffer_packets": _DEFAULT_BUFFER_PACKETS if no_limit else amount("buffer_packets", 1),
        "buffer_bits": amount("buffer_bytes", 1) * 8,
        "burst_bits": amount("burst_bytes") * 8,
        "scheduler": scheduler,
        "weights": weights,
    }
