"""The flows on a graph: a CSV list, a CSV matrix, or the demands of an SNDlib or TopoHub file."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from fairhose.errors import InputError, errors_at
from fairhose.formats.table import Table, column_name
from fairhose.formats.text import canonical
from fairhose.queueing.network import MAX_CLASSES, MTU_BITS, Source
from fairhose.queueing.network_files import sndlib
from fairhose.queueing.network_files.attributes import choice, misspelt
from fairhose.queueing.network_files.graphs import MAX_GRAPH_MIB
from fairhose.queueing.network_files.nodes import Nodes
from fairhose.queueing.network_files.xml_file import read_xml

MAX_FLOWS = 500_000

_REQUIRED = ("src", "dst", "rate_mbps")
_DEFAULTS = {"class": "0", "source": "poisson", "packet_bytes": "1514", "on_ms": "0", "off_ms": "0"}
_SYNONYMS = {
    "packet_bytes": r"(packet|pkt|frame)_?(size|len|length|bytes)(_bytes)?",
    "class": r"(traffic|qos)_?class",
}


@dataclass(frozen=True, slots=True)
class StatedFlow:
    place: str  # how a message names it
    pair: tuple[int, int]  # positions of nodes
    rate_bps: float
    traffic_class: int = 0
    source: Source = Source.POISSON
    sizes: tuple[tuple[float, float], ...] = ((MTU_BITS, 1.0),)
    on_s: float = 0.0
    off_s: float = 0.0


def read_traffic(path: Path, nodes: Nodes, notes: list[str]) -> list[StatedFlow]:
    if path.suffix.lower() == ".xml":
        _, demands = sndlib.from_xml(read_xml(path, MAX_GRAPH_MIB), path)
        return demand_flows(demands, path, nodes, notes)
    table = Table(path, _REQUIRED)
    if table.text[:1024].lstrip().startswith(sndlib.SIGNATURE):
        if len(table.text) > MAX_GRAPH_MIB << 20:
            raise InputError(f"{path}: larger than the limit of {MAX_GRAPH_MIB} MiB")
        return demand_flows(sndlib.from_text(table.text, path)[1], path, nodes, notes)
    header = [column_name(cell) for cell in next(table.rows(), [])]
    is_list = not header or "dst" in header[1:] or "rate_mbps" in header[1:]
    is_list |= len({*header} & {*_REQUIRED}) > 1
    flows = _listed(table, header, nodes, notes) if is_list else _matrix(table, nodes)
    return _between_nodes(flows, notes)


def demand_flows(
    demands: list[sndlib.SndlibDemand],
    path: Path,
    nodes: Nodes,
    notes: list[str],
    id_mark: str = "",
) -> list[StatedFlow]:
    """`id_mark` goes before each name, and is # where the demands name nodes by their ids."""
    if not demands:
        raise InputError(f"{path}: the file holds no demands")
    notes.append(
        f"each demand in {path.name} is one flow from its source to its target, in Mbit/s unless "
        "the file states a unit"
    )

    def position(name: str) -> int:
        with errors_at(f"{path}: in the demands"):
            return nodes.position(id_mark + canonical(name))

    flows = (StatedFlow(str(path), (position(s), position(t)), bps) for s, t, bps in demands if bps)
    return _between_nodes(flows, notes)


def _between_nodes(flows: Iterable[StatedFlow], notes: list[str]) -> list[StatedFlow]:
    kept: list[StatedFlow] = []
    local = 0
    for flow in flows:
        if flow.pair[0] == flow.pair[1]:
            local += flow.rate_bps > 0
        elif len(kept) == MAX_FLOWS:
            raise InputError(f"{flow.place}: more than the limit of {MAX_FLOWS:,} flows")
        else:
            kept.append(flow)
    if local:
        notes.append(f"flows from a node to itself cross no link, and are left out: {local:,}")
    return kept


def _matrix(table: Table, nodes: Nodes) -> Iterator[StatedFlow]:
    """Senders down the first column, and receivers along the first row."""
    if not any(cell.strip() in nodes for cell in next(table.rows())):
        table.find_header([column_name(name) for name in nodes.names])
    rows = ([cell.strip() for cell in row] for row in table.rows())
    corner, *names = next(rows, [""])
    while names and not names[-1]:
        names.pop()
    if not any(name in nodes for name in names):
        raise table.error(
            f"the header must name the columns {','.join(_REQUIRED)}, or else the nodes of a "
            "matrix, whose rows each begin with a node"
        )
    if corner in nodes:
        raise table.error("the first row of a matrix must begin with a corner cell, not a node")
    if re.search(r"(?<![a-z])[kgt]?(bps|b/s|bit)|byte", corner.lower()):
        raise table.error(f"a matrix must be in Mbit/s, but its corner says {corner[:64]!r}")
    receivers, senders = [table.parsed(nodes.position, name) for name in names], set()
    if len(set(receivers)) < len(receivers):
        raise table.error("a node has two columns")
    for name, *cells in rows:
        if len(cells) < len(names) or any(cells[len(names) :]):
            raise table.error(f"{len(cells)} rates, but the header has {len(names)} nodes")
        if (src := table.parsed(nodes.position, name)) in senders:
            raise table.error(f"{name!r} has two rows")
        senders.add(src)
        place = f"{table.path}:{table.line}"
        for dst, cell in zip(receivers, cells, strict=False):
            if src != dst and cell not in ("", "-") and (mbps := table.amount(cell, "the rate")):
                yield StatedFlow(place, (src, dst), mbps * 1e6)


def _listed(
    table: Table, header: list[str], nodes: Nodes, notes: list[str]
) -> Iterator[StatedFlow]:
    absent = [name for name in (*_REQUIRED, *_DEFAULTS) if name not in header]
    others = [name for name in header if name and name not in (*_REQUIRED, *_DEFAULTS)]
    for name in others:
        if typo := misspelt(name, [ours for ours in absent if abs(len(ours) - len(name)) <= 2]):
            raise table.error(typo)
        for meant, pattern in _SYNONYMS.items():
            if meant in absent and re.fullmatch(pattern, name):
                raise table.error(f"unknown name {name!r}; did you mean {meant!r}?")
    if others:
        notes.append(f"these columns of the traffic are ignored: {', '.join(others)[:200]}")
    table.columns = [*_REQUIRED, *(name for name in _DEFAULTS if name in header)]
    for cells in table:
        row = dict(zip(table.columns, cells, strict=True))
        row |= {name: row.get(name) or default for name, default in _DEFAULTS.items()}
        pair = table.parsed(nodes.position, row["src"]), table.parsed(nodes.position, row["dst"])
        if pair[0] != pair[1] or row["rate_mbps"] not in ("", "-"):
            yield _flow(table, pair, row)


def _flow(table: Table, pair: tuple[int, int], row: dict[str, str]) -> StatedFlow:
    rate, kind, on, off = (
        table.amount(row[name], name) for name in ("rate_mbps", "class", "on_ms", "off_ms")
    )
    if kind not in range(MAX_CLASSES):
        raise table.error(f"class {row['class']!r} is not one of 0 to {MAX_CLASSES - 1}")
    source = table.parsed(choice, Source, "source", row["source"])
    if source == Source.ON_OFF and not (on and off):
        raise table.error("an on_off source needs on_ms and off_ms")
    place, sizes = f"{table.path}:{table.line}", _sizes(table, row["packet_bytes"])
    return StatedFlow(place, pair, rate * 1e6, int(kind), source, sizes, on / 1e3, off / 1e3)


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
