"""SNDlib's networks and demand matrices, which share one format, in native text or in XML."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

import networkx as nx

from fairhose.errors import InputError, errors_at
from fairhose.queueing.network_files.attributes import number

SIGNATURE = "?SNDlib native format"
# Link attributes, in Mbit/s. A module is capacity that a design may buy for the link.
INSTALLED, LARGEST_MODULE = "installed capacity", "largest module"

_MBPS = {"BITPERSEC": 1e-6, "KBITPERSEC": 1e-3, "MBITPERSEC": 1.0, "GBITPERSEC": 1e3}
# By section: a line with single spaces around its brackets, and how a message describes it.
_LINES = {
    "NODES": (r"(\S+)(?: \( (\S+) (\S+) \))?", "NAME ( LONGITUDE LATITUDE )"),
    "LINKS": (
        r"\S+ \( (\S+) (\S+) \) (\S+) \S+ \S+ \S+ \( ((?:\S+ \S+ )*)\)",
        "NAME ( SOURCE TARGET ) CAPACITY COST COST COST ( MODULE COST ... )",
    ),
    "DEMANDS": (
        r"\S+ \( (\S+) (\S+) \) (\S+) (\S+) \S+",
        "NAME ( SOURCE TARGET ) ROUTING_UNIT VALUE MAX_PATH_LENGTH",
    ),
}


class SndlibDemand(NamedTuple):
    src: str
    dst: str
    rate_bps: float


class _Instance:
    """Collects a file's records, in the order of its sections."""

    def __init__(self) -> None:
        self.graph = nx.MultiDiGraph()
        self.demands: list[SndlibDemand] = []
        self.unit_mbps = 1.0

    def set_unit(self, unit: str) -> None:
        if unit.upper() not in _MBPS:
            raise InputError(f"unknown unit {unit[:64]!r}; expected one of {', '.join(_MBPS)}")
        self.unit_mbps = _MBPS[unit.upper()]

    def add_node(self, name: str, lon: str | None, lat: str | None) -> None:
        if name in self.graph:
            raise InputError(f"node {name[:64]!r} is listed twice")
        self.graph.add_node(name, lon=lon, lat=lat)

    def add_link(self, tail: str, head: str, installed: str, modules: list[str]) -> None:
        for name in (tail, head):
            if name not in self.graph:
                raise InputError(f"node {name[:64]!r} is not listed")
        largest = max((number("a module's capacity", size) for size in modules), default=0)
        capacities = {INSTALLED: number("the capacity", installed), LARGEST_MODULE: largest}
        stated = {name: size * self.unit_mbps for name, size in capacities.items() if size}
        self.graph.add_edge(tail, head, **stated)

    def add_demand(self, src: str, dst: str, routing_unit: str, value: str) -> None:
        amount = number("the routing unit", routing_unit) * number("the demand value", value)
        self.demands.append(SndlibDemand(src, dst, amount * self.unit_mbps * 1e6))

    def finished(self) -> tuple[nx.MultiGraph, list[SndlibDemand]]:
        """The file does not say whether links are one-way. They are, if each has an opposite."""
        links = Counter(self.graph.edges())
        if all(links[head, tail] == count for (tail, head), count in links.items()):
            return self.graph, self.demands
        graph = nx.MultiGraph()
        graph.add_nodes_from(self.graph.nodes(data=True))
        graph.add_edges_from(self.graph.edges(data=True))
        return graph, self.demands


def from_text(text: str, path: Path) -> tuple[nx.MultiGraph, list[SndlibDemand]]:
    if not text.lstrip().startswith(SIGNATURE):
        raise InputError(f"{path}:1: a .txt graph must be SNDlib's, and begin with {SIGNATURE!r}")
    instance, section = _Instance(), ""
    for count, written in enumerate(text.splitlines(), 1):
        line = " ".join(re.findall(r"[()]|[^\s()]+", written.partition("#")[0]))
        with errors_at(f"{path}:{count}"):
            if not line or line.startswith(SIGNATURE):
                continue
            if section == "ADMISSIBLE_PATHS":
                break
            if line == ")":
                section = ""
            elif section:
                _add_line(instance, section, line)
            elif opening := re.fullmatch(r"(META|NODES|LINKS|DEMANDS|ADMISSIBLE_PATHS) \(", line):
                section = opening[1]
            elif not re.fullmatch(r"[A-Z_]+ \( \)", line):
                raise InputError(f"expected a section such as 'NODES (', not {line[:64]!r}")
    if section not in ("", "ADMISSIBLE_PATHS"):
        raise InputError(f"{path}: the file ends inside its {section} section")
    return instance.finished()


def _add_line(instance: _Instance, section: str, line: str) -> None:
    if section == "META":
        if unit := re.fullmatch(r"unit ?= ?(.+)", line):
            instance.set_unit(unit[1])
        return
    pattern, form = _LINES[section]
    if not (found := re.fullmatch(pattern, line)):
        raise InputError(f"expected {form}, not {line[:64]!r}")
    if section == "NODES":
        instance.add_node(*found.groups())
    elif section == "LINKS":
        instance.add_link(found[1], found[2], found[3], found[4].split()[::2])
    else:
        instance.add_demand(*found.groups())


def from_xml(root: Element, path: Path) -> tuple[nx.MultiGraph, list[SndlibDemand]]:
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    if root.tag != "network":
        raise InputError(f"{path}: not an SNDlib file, whose outer element is <network>")

    def text(element: Element, child: str, default: str = "") -> str:
        return (element.findtext(child) or default).strip()

    instance = _Instance()
    with errors_at(path):
        instance.set_unit(text(root, "meta/unit", "MBITPERSEC"))
        pixels = root.find("networkStructure/nodes[@coordinatesType='pixel']") is not None
        for node in root.iterfind("networkStructure/nodes/node"):
            lon, lat = (None if pixels else text(node, f"coordinates/{axis}") for axis in "xy")
            instance.add_node(node.get("id", "").strip(), lon, lat)
    for link in root.iterfind("networkStructure/links/link"):
        with errors_at(f"{path}: link {link.get('id', '')[:64]!r}"):
            installed = text(link, "preInstalledModule/capacity", "0")
            modules = [text(m, "capacity") for m in link.iterfind("additionalModules/addModule")]
            instance.add_link(text(link, "source"), text(link, "target"), installed, modules)
    for demand in root.iterfind("demands/demand"):
        with errors_at(f"{path}: demand {demand.get('id', '')[:64]!r}"):
            amount = text(demand, "routingUnit", "1"), text(demand, "demandValue")
            instance.add_demand(text(demand, "source"), text(demand, "target"), *amount)
    return instance.finished()
