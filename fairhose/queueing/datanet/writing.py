"""Writes samples, and what the simulator measured on them, as a DataNet folder."""

import hashlib
import io
import tarfile
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Self

import networkx as nx
import numpy as np

from fairhose.errors import InputError
from fairhose.queueing.datanet.graphs import MAX_NODES, POLICIES
from fairhose.queueing.datanet.reading import INPUTS, RESULTS, STABILITY, TRAFFIC
from fairhose.queueing.datanet.traffic import ARRIVALS
from fairhose.queueing.network import Scheduler, Source
from fairhose.queueing.sample import Sample
from fairhose.queueing.simulation import PERCENTILES, Measurement
from fairhose.saving import replace_file, require_writable

_SAMPLES_PER_ARCHIVE = 100
_BYTES_PER_ARCHIVE = 64 << 20
_POLICY_OF = {scheduler: name for name, scheduler in POLICIES.items()}
_CODE_OF = {source: code for code, (source, _) in ARRIVALS.items()}
_PERCENTILE_COLUMNS = [PERCENTILES.index(p) for p in (10, 20, 50, 80, 90)]
_CAP_FACTOR = 10  # the format's bound on a gap, in mean gaps


class DatanetWriter:
    """Use it as a context manager. Nodes are numbered by their positions, and lose their names."""

    def __init__(self, folder: Path) -> None:
        if folder.exists() and any(folder.iterdir()):
            raise InputError(f"{folder} is not empty; name a new folder")
        require_writable(folder)
        self._folder = folder
        self._rows: list[dict[str, str]] = []
        self._written = 0

    def __enter__(self) -> Self:
        (self._folder / "graphs").mkdir(parents=True)  # so a second writer finds it not empty
        return self

    def __exit__(self, *_: object) -> None:
        self._flush()
        with suppress(OSError):
            (self._folder / "graphs").rmdir()  # only if nothing was written

    def add(self, sample: Sample, seen: Measurement | None = None) -> None:
        """Without a measurement, the sample's results are written as -1."""
        check_writable(sample)
        graph = self._keep("graphs", "graph", _graph(sample))
        routing = self._keep("routings", "Routing", _routing(sample))
        number = self._written + len(self._rows)
        self._rows.append(
            {
                INPUTS: f"{number};{graph};{routing}",
                TRAFFIC: _traffic(sample),
                RESULTS: _results(sample, seen),
                STABILITY: f"{seen.duration_s if seen else 0!r};0;OK;Mem(KB):0;Time(s):0",
            }
        )
        size = sum(len(line) for row in self._rows for line in row.values())
        if len(self._rows) == _SAMPLES_PER_ARCHIVE or size > _BYTES_PER_ARCHIVE:
            self._flush()

    def _keep(self, kind: str, prefix: str, content: str) -> str:
        name = f"{prefix}-{hashlib.sha256(content.encode()).hexdigest()[:16]}.txt"
        (self._folder / kind).mkdir(parents=True, exist_ok=True)
        if not (path := self._folder / kind / name).exists():
            replace_file(path, content.encode())
        return name

    def _flush(self) -> None:
        if not self._rows:
            return
        last = self._written + len(self._rows) - 1
        stem = f"simulated_{self._written:07}_{last:07}"
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            directory = tarfile.TarInfo(stem)
            directory.type, directory.mode = tarfile.DIRTYPE, 0o755
            archive.addfile(directory)
            for name in self._rows[0]:
                content = "".join(row[name] + "\n" for row in self._rows).encode()
                member = tarfile.TarInfo(f"{stem}/{name}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        replace_file(self._folder / f"{stem}.tar.gz", packed.getvalue())
        self._written, self._rows = last + 1, []


def check_writable(sample: Sample) -> None:
    """Refuses a sample that would be a different network when read back."""
    network, flows = sample.network, sample.flows
    tails, first = np.unique(sample.link_ends[:, 0], return_index=True)
    sibling = first[np.searchsorted(tails, sample.link_ends[:, 0])]
    ports = (network.queue_of_class, network.buffer_packets, network.buffer_bits, network.share)
    pairs = sample.src * len(sample.nodes) + sample.dst
    in_rounds = network.scheduler == Scheduler.DRR
    lacking = {
        f"more than {MAX_NODES:,} nodes": len(sample.nodes) > MAX_NODES,
        "propagation delay": network.propagation_s.any(),
        "token buckets": network.burst_bits.any(),
        "textbook WFQ": (network.scheduler == Scheduler.WFQ).any(),
        "DRR rounds of other than one time unit": (
            network.round_bits[in_rounds] != network.rate_bps[in_rounds]
        ).any(),
        "buffers limited in both packets and bits": (
            np.isfinite(network.buffer_packets).any(1) & np.isfinite(network.buffer_bits).any(1)
        ).any(),
        "different queues on the links of one node": any(
            (values != values[sibling]).any() for values in (network.scheduler, *ports)
        ),
        "shaped sources": (flows.source == Source.SHAPED).any(),
        "several flows between one pair": len(np.unique(pairs)) < len(pairs),
    }
    if found := [what for what, present in lacking.items() if present]:
        raise InputError(f"{sample.place}: DataNet files cannot express {', or '.join(found)}")


def _graph(sample: Sample) -> str:
    network = sample.network
    graph = nx.MultiDiGraph(levelsToS=network.classes)
    graph.add_nodes_from(range(len(sample.nodes)), schedulingPolicy="FIFO", queueSizes="1")
    for link, (tail, head) in enumerate(sample.link_ends.tolist()):
        rate = float(network.rate_bps[link])
        graph.add_edge(tail, head, port=graph.out_degree(tail), weight=1, bandwidth=rate)
        queue_of_class = network.queue_of_class[link]
        queues = queue_of_class.max() + 1
        node = graph.nodes[tail]
        node.clear()
        node["schedulingPolicy"] = _POLICY_OF[Scheduler(network.scheduler[link])]
        node["levelsQoS"] = int(queues)
        if np.isfinite(network.buffer_bits[link]).any():
            node["bufferSizes"] = _joined(*network.buffer_bits[link, :queues])
        else:
            node["queueSizes"] = _joined(*network.buffer_packets[link, :queues])
        if node["schedulingPolicy"] in ("WFQ", "DRR"):
            node["schedulingWeights"] = _joined(*network.share[link, :queues] * 100)
        node["tosToQoSqueue"] = ";".join(
            _joined(*np.flatnonzero(queue_of_class == queue)) for queue in range(queues)
        )
    return "\n".join(nx.generate_gml(graph)) + "\n"


def _routing(sample: Sample) -> str:
    """One path a line, as in 2021: a matrix of ports cannot hold every set of routes."""
    ends, flows = sample.link_ends, sample.flows
    paths = (flows.path_links[first:end] for first, end in pairwise(flows.path_start))
    return "".join(";".join(map(str, [ends[p[0], 0], *ends[p, 1]])) + "\n" for p in paths) or ";"


def _traffic(sample: Sample) -> str:
    flows, cells = sample.flows, []
    for f, mean in enumerate(flows.size_moment()):
        rate, on, off = flows.rate_bps[f], flows.on_s[f], flows.off_s[f]
        source = Source(flows.source[f])
        timing = [rate / mean, _CAP_FACTOR] if source == Source.POISSON else [rate / mean]
        if source == Source.ON_OFF:
            timing = [rate / mean * (on + off) / on, off, on, _CAP_FACTOR]
        bits, odds = flows.size_bits[flows.size_table[f]], flows.size_odds[flows.size_table[f]]
        table = np.column_stack([bits, odds])[odds > 0]
        sizes = [3, mean, len(table), *table.ravel()]
        cells.append(_joined(_CODE_OF[source], rate, *timing, *sizes, flows.traffic_class[f]))
    return _line(sample, _joined(flows.rate_bps.max(initial=0)), cells, "-1,0,-1,0,0")


def _results(sample: Sample, seen: Measurement | None) -> str:
    if seen is None:
        return _line(sample, "-1,-1,-1", [], _joined(*[-1] * 11))
    rates = np.array([seen.sent_bits / 1000, seen.sent, seen.dropped]) / seen.duration_s
    percentiles = seen.percentiles_s[:, _PERCENTILE_COLUMNS].T
    columns = np.vstack([rates, seen.delay_s, seen.mean_log_delay, percentiles, seen.jitter_s**2])
    mean = np.nansum(seen.delay_s * seen.delivered) / max(seen.delivered.sum(), 1)
    cells = [_joined(*row, digits=7) for row in np.nan_to_num(columns, nan=-1).T]
    header = _joined(*rates[1:].sum(axis=1), mean, digits=7)
    return _line(sample, header, cells, _joined(0, 0, 0, *[-1] * 8))


def _line(sample: Sample, header: str, flow_cells: list[str], silent: str) -> str:
    cells = [silent] * len(sample.nodes) ** 2
    for index, cell in zip(sample.src * len(sample.nodes) + sample.dst, flow_cells, strict=False):
        cells[index] = cell
    return f"{header}|{';'.join(cells)};"


def _joined(*numbers: float, digits: int = 15) -> str:
    return ",".join(f"{number:.{digits}g}" for number in numbers)
