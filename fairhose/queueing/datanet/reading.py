"""Samples from a DataNet folder, straight from its archives."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from fairhose.errors import InputError, errors_at
from fairhose.queueing.datanet import DELAY_CAP
from fairhose.queueing.datanet.archive import find_archives, read_archive, read_side_file, text
from fairhose.queueing.datanet.graphs import Graph, parse_graph, parse_routing, with_link_rates
from fairhose.queueing.datanet.traffic import DatanetFlow, Sizes, parse_results, parse_traffic
from fairhose.queueing.network import MAX_CLASSES, Flows, Network, Scheduler
from fairhose.queueing.sample import Observed, Sample

INPUTS, TRAFFIC = "input_files.txt", "traffic.txt"
RESULTS, STABILITY = "simulationResults.txt", "stability.txt"


def read_datanet(folder: Path | str, labels: bool = False) -> Iterator[Sample]:
    """Every sample, with the archives in the order of their names. Data sets may be nested.

    The measured results are not even opened unless `labels` is set. A sample then has `observed`
    if some flow has a delay, and its run did not end in failure.
    """
    folder = Path(folder)
    if not folder.is_dir():
        raise InputError(f"{folder}: not a folder; a DataNet data set is the folder of archives")
    archives = find_archives(folder, set())
    if not archives:
        raise InputError(f"{folder}: no *.tar.gz archives here or below, so not a DataNet folder")
    graph_named = lru_cache(maxsize=128)(_graph)
    number = 0
    for archive in archives:
        try:
            files = read_archive(archive, (INPUTS, TRAFFIC, RESULTS, STABILITY)[: 2 + 2 * labels])
        except InputError as error:
            raise InputError(f"{error} (at sample {number})") from None
        for name in (INPUTS, TRAFFIC):
            if not files.get(name):
                raise InputError(f"{archive}: {name} is missing or empty (at sample {number})")
        for row in range(max(len(files[INPUTS]), len(files[TRAFFIC]))):
            place = f"{archive}: sample {number}"
            with errors_at(place):
                sample = _sample(archive.parent, place, _lines_at(files, row), graph_named)
            yield sample
            number += 1


def _lines_at(files: dict[str, list[bytes]], row: int) -> dict[str, str]:
    for name, lines in files.items():
        if 0 < len(lines) <= row:
            raise InputError(f"{name} ends after {len(lines)} lines")
    return {name: text(lines[row]) for name, lines in files.items() if lines}


def _graph(folder: Path, name: str) -> Graph:
    content = read_side_file(folder, "graphs", name)
    with errors_at(f"graphs/{name}"):
        return parse_graph(content)


def _sample(
    folder: Path, place: str, lines: dict[str, str], graph_named: Callable[[Path, str], Graph]
) -> Sample:
    names = [name.strip() for name in lines[INPUTS].rstrip("; ").split(";", 4)]
    if len(names) not in (3, 4):
        raise InputError(
            f"{INPUTS} needs number;graph file;routing file, and may add ;links_bw file"
        )
    graph, routing = graph_named(folder, names[1]), read_side_file(folder, "routings", names[2])
    if len(names) == 4:
        rates = read_side_file(folder, "links_bw", names[3])
        with errors_at(f"links_bw/{names[3]}"):
            graph = with_link_rates(graph, rates)
    demands = parse_traffic(lines[TRAFFIC], graph.nodes)
    paths, pair = [], ""
    try:
        links_of = parse_routing(routing, graph)
        for demand in demands:
            pair = f", pair {demand.src} to {demand.dst}"
            paths.append(links_of(demand.src, demand.dst))
    except InputError as error:
        raise InputError(f"routings/{names[2]}{pair}: {error}") from None
    network = graph.network
    if (network.scheduler == Scheduler.FIFO).all():
        # Such a graph need not say how many kinds of service there are.
        classes = min(max((demand.tos for demand in demands), default=0) + 1, MAX_CLASSES)
        network = _with_classes(network, max(classes, network.classes))
    for demand in demands:
        if not 0 <= demand.tos < network.classes:
            raise InputError(
                f"{TRAFFIC}, pair {demand.src} to {demand.dst}: no queue takes ToS {demand.tos}"
            )
    return Sample(
        place=place,
        nodes=[str(node) for node in range(graph.nodes)],
        link_ends=graph.link_ends,
        network=network,
        flows=_flows(demands, paths),
        delay_cap_s=DELAY_CAP,
        observed=_observed(lines, graph.nodes, demands),
    )


def _with_classes(network: Network, classes: int) -> Network:
    tables = ("queue_of_class", "buffer_packets", "buffer_bits", "share")
    first_queue = {name: getattr(network, name)[:, :1].repeat(classes, axis=1) for name in tables}
    return replace(network, **first_queue)


def _flows(demands: list[DatanetFlow], paths: list[list[int]]) -> Flows:
    table_of: dict[Sizes, int] = {}
    size_table = [table_of.setdefault(demand.sizes, len(table_of)) for demand in demands]
    tables: list[dict[float, float]] = []
    for sizes in table_of:
        tables.append(defaultdict(float))
        for bits, odds in sizes:
            tables[-1][bits] += odds
    return Flows.of(
        [demand.rate for demand in demands],
        paths,
        traffic_class=[demand.tos for demand in demands],
        source=[demand.source for demand in demands],
        on_s=[demand.on for demand in demands],
        off_s=[demand.off for demand in demands],
        sizes=tables,
        size_table=size_table,
    )


def _observed(lines: dict[str, str], nodes: int, demands: list[DatanetFlow]) -> Observed | None:
    if RESULTS not in lines:
        return None
    duration = np.nan
    if STABILITY in lines:
        try:
            first, _, status, *_ = lines[STABILITY].split(";", 3)
            duration = float(first)
        except ValueError:
            raise InputError(f"{STABILITY} needs duration;convergence;status") from None
        if status.strip() != "OK":
            return None
    delay, loss = parse_results(lines[RESULTS], nodes, demands)
    return Observed(delay, loss, duration) if np.isfinite(delay).any() else None
