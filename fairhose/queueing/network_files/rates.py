"""Each link's rate: its own, or else the graph's, or else the user's default."""

import math
import re
from collections import Counter

import networkx as nx

from fairhose.errors import InputError
from fairhose.queueing.network_files import attributes
from fairhose.queueing.network_files.attributes import RATE, Attributes, Stated, number
from fairhose.queueing.network_files.sndlib import INSTALLED, LARGEST_MODULE

_DEFAULT = "--default-rate"
_POSITIVE = re.compile(r"(?=[0.]*[1-9])\d*(?:\.\d*)?(?:e[+-]?\d+)?(?: ?[a-zA-Z/]+)?")
_NUMBER = r"\d+(?:\.\d+|,\d\d?)?(?!\d|,\d)"
_SPEED = re.compile(
    rf"(?:(?<![\w.,-])({_NUMBER}) ?(?:-|/|to) ?)?(?<![\d.,])({_NUMBER}) ?([kmgt])"
    r"(?:b(?:its?)?(?:ps|/s(?:ec)?)?|b?e|ige)?\b"
)
_CARRIER = re.compile(r"(?<![a-wyz])(oc|stm)[ -]?(\d+)(?:c?/(\d+))?")
_CARRIER_BPS = {"oc": 51.84e6, "stm": 155.52e6}  # for each unit of the number that follows


def link_rates(graph: nx.MultiGraph, default_bps: float | None, notes: list[str]) -> list[float]:
    """In bit/s, in the order of the graph's edges."""
    unread: set[str] = set()
    default = Stated(_DEFAULT, default_bps) if default_bps else None
    fallback = RATE.read(graph.graph, {}, unread) or default
    rates = []
    for tail, head, link in graph.edges(data=True):
        with attributes.about_link(tail, head):
            rates.append(_rate(link, graph.graph, fallback, unread))
    sources = Counter(rate.name for rate in rates)
    if set(sources) != {RATE.usual_name}:
        counts = ", ".join(f"{count:,} from {name}" for name, count in sources.most_common())
        notes.append(f"link rates: {counts}")
    if default_bps and not any(_DEFAULT in name for name in sources):
        notes.append(f"{_DEFAULT} is not used, since the file gives every link a rate")
    if unread:
        notes.append(f"not used: {attributes.unknown_unit(unread, RATE.usual_name)}")
    return [rate.value for rate in rates]


def _rate(link: Attributes, graph: Attributes, fallback: Stated | None, unread: set[str]) -> Stated:
    if own := RATE.read(_without_blank_speeds(link), graph, unread):
        return own
    if INSTALLED in link:
        return Stated(f"the {INSTALLED} in Mbit/s", number(INSTALLED, link[INSTALLED]) * 1e6)
    label = str(link.get("LinkLabel", ""))[:200]
    low, high = _range_in(label)
    if low == high:
        return Stated("LinkLabel", low)
    if fallback:
        within = min(max(fallback.value, low), high)
        moved = Stated(f"the bound in LinkLabel nearest to {fallback.name}", within)
        return fallback if within == fallback.value else moved
    if LARGEST_MODULE in link:
        mbps = number(LARGEST_MODULE, link[LARGEST_MODULE])
        return Stated(f"the {LARGEST_MODULE} on offer in Mbit/s, as none is installed", mbps * 1e6)
    if unread:
        raise InputError(attributes.unknown_unit(unread, RATE.usual_name))
    said = f"LinkLabel {label!r} is not one rate" if label else "it states no rate"
    raise InputError(f"{said}; give {_DEFAULT}, such as 10Gbps, for links without one")


def _without_blank_speeds(link: Attributes) -> Attributes:
    """A Zoo speed of 0 says nothing, and one that is not a number leaves it to the label."""
    return {
        name: value
        for name, value in link.items()
        if name not in ("LinkSpeedRaw", "LinkSpeed") or _POSITIVE.fullmatch(str(value).strip())
    }


def _range_in(label: str) -> tuple[float, float]:
    """The least and the most bit/s that a label such as `45 Mbps DS-3` or `< 10 Gbps` allows."""
    text = label.lower()
    rates = [
        float(amount.replace(",", ".")) * attributes.PREFIXES[prefix]
        for *amounts, prefix in _SPEED.findall(text)
        for amount in amounts
        if amount
    ] or [
        int(level) * _CARRIER_BPS[kind]
        for kind, *levels in _CARRIER.findall(text)
        for level in levels
        if level
    ]
    if not any(rates):
        return 0, math.inf
    low, high = min(rates), max(rates)
    if times := re.search(r"\b([1-9]\d*|n) ?[x*\xd7] ?(?=\d|oc|stm)", text):
        one_count = times[1] != "n" and low == high
        return (low * int(times[1]),) * 2 if one_count else (low, math.inf)
    if re.search(r"<|≤|up to|less than|under|below", text) and low == high:
        return 0, high
    if re.search(r">|≥|more than|or more|above|\+", text) and low == high:
        return low, math.inf
    return low, high
