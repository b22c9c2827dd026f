"""The `workloads` section of a scenario file."""

import math
import zlib
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import cast

import numpy as np
from numpy.random import Generator

from fairhose.fabric.keys import ends, pair_keys
from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Indices
from fairhose.formats.document import Node
from fairhose.formats.units import parse_mbps, parse_seconds
from fairhose.simulator.scenario import workloads
from fairhose.simulator.scenario.traces import load_matrices, load_series
from fairhose.simulator.scenario.workloads import PATTERNS, Matrices, Pattern, Workload

MAX_PAIRS = 2_000_000
MAX_WORKLOADS = 1000

_COMMON = ("protocol", "flows", "start", "stop", "on", "off", "variation")
_SIDES = ("rate", "from", "to")
_KEYS = {  # those that a kind of workload needs, and those that it may have
    "random": (("tenant",), (*_SIDES, "peers")),
    "all-reduce": (("tenant",), ("rate", "from")),
    "flood": (("tenant", "rate"), ("from", "to")),
    "series": (("series",), ()),
    "matrices": (("tenant", "matrices", "rate"), ("every", "lines")),
}


@dataclass
class WorkloadReader:
    fabric: Fabric
    copies: dict[str, list[str]]  # the tenants that a generated tenant's name stands for
    folder: Path
    duration_s: float
    step_s: float
    seed: int
    pairs: int = 0

    def read(self, node: Node) -> tuple[Workload, ...]:
        entries = node.entries()
        if not 1 <= len(entries) <= MAX_WORKLOADS:
            raise node.error(f"needs from 1 to {MAX_WORKLOADS:,} workloads")
        found = tuple(self._workload(name, entry) for name, entry in entries.items())
        for one, other in combinations(found, 2):
            together = max(one.start_s, other.start_s) < min(one.stop_s, other.stop_s)
            if together and one.elastic != other.elastic and np.isin(one.keys, other.keys).any():
                cause = (
                    f"shares a pair with {one.name!r}; a pair sends TCP or UDP, not both at once"
                )
                raise entries[other.name].error(cause)
        return found

    def _workload(self, name: str, node: Node) -> Workload:
        given = node.entries()
        if "pattern" not in given:
            raise node.error(f"the key 'pattern' is missing; choose from {', '.join(PATTERNS)}")
        pattern = cast(Pattern, given["pattern"].choice(PATTERNS, "pattern"))
        kind: str = pattern
        if pattern == "replay":
            if not given.keys() & {"series", "matrices"}:
                raise node.error("a replay needs the key 'series' or 'matrices', naming its file")
            kind = "series" if "series" in given else "matrices"
        needed, optional = _KEYS.get(kind, (("tenant",), _SIDES))
        keys = node.fields(("pattern", *needed), (*optional, *_COMMON))

        protocols = ("udp",) if pattern == "flood" else ("tcp", "udp")
        protocol = keys["protocol"].choice(protocols, "protocol") if "protocol" in keys else None
        # Seeded by name, so that adding a workload leaves the others as they were.
        rng = np.random.default_rng([self.seed, zlib.crc32(name.encode())])
        workload = Workload(
            name,
            keys=np.empty(0, np.int64),
            mbps=np.empty(0),
            elastic=(protocol or protocols[0]) == "tcp",
            flows=keys["flows"].integer(1, 128) if "flows" in keys else 1,
            variation=keys["variation"].parsed(_variation) if "variation" in keys else 0.0,
            seed=int(rng.integers(2**62)),
        )
        if kind == "series":
            path = self.folder / keys["series"].verbatim()
            pairs, series = keys["series"].parsed(lambda _: load_series(path, self.fabric))
            if series.times_s[0] >= self.duration_s:
                cause = f"begins at {series.times_s[0]:.0f} s, after the scenario has ended"
                raise keys["series"].error(f"{cause}; time_s counts from the workload's start")
            self._count(len(pairs), node)
            workload = replace(workload, keys=pairs, mbps=np.ones(len(pairs)), trace=series)
        elif kind == "matrices":
            workload = self._replayed(workload, keys, rng)
        else:
            workload = self._patterned(workload, pattern, node, rng)
        return self._timed(workload, node, rng, in_step=pattern == "all-reduce")

    def _patterned(
        self, workload: Workload, pattern: Pattern, node: Node, rng: Generator
    ) -> Workload:
        keys, parts = node.entries(), []
        if "rate" not in keys and (workload.variation or not workload.elastic):
            raise node.error("the key 'rate' is missing; only steady TCP can go without one")
        peers = keys["peers"].integer(1, 10_000) if "peers" in keys else 3
        for vms in self._tenants(keys["tenant"]):
            senders, receivers = workloads.default_sides(pattern, vms)
            if "to" in keys:
                receivers = self._named(keys["to"], vms)
                senders = vms if pattern in ("many-to-many", "random") else _but(vms, receivers)
            if "from" in keys:
                senders = self._named(keys["from"], vms)
            if "from" in keys and "to" not in keys and pattern in ("one-to-one", "flood"):
                receivers = _but(vms, senders)
            if len(senders) and len(receivers):
                most = workloads.most_pairs(pattern, len(senders), len(receivers), peers)
                self._count(most, node)
                src, dst = workloads.pairs_of(pattern, senders, receivers, peers, rng)
                parts.append(pair_keys(src, dst))
        if not sum(map(len, parts)):
            raise node.error("has no pair of two different VMs")
        pairs = np.concatenate(parts)
        src, _ = ends(pairs)
        rate = keys["rate"].parsed(parse_mbps) if "rate" in keys else math.inf
        return replace(workload, keys=pairs, mbps=rate / np.bincount(src)[src])

    def _replayed(self, workload: Workload, keys: dict[str, Node], rng: Generator) -> Workload:
        """Each group of VMs replays the trace. All groups but the first start at a random line."""
        path = self.folder / keys["matrices"].verbatim()
        matrices = keys["matrices"].parsed(lambda _: load_matrices(path))
        if "lines" in keys:
            bounds = [item.integer(1, len(matrices)) for item in keys["lines"].items()]
            if len(bounds) != 2 or not matrices[bounds[0] - 1 : bounds[1]].any():
                raise keys["lines"].error("expected [first, last], with traffic between them")
            matrices = matrices[bounds[0] - 1 : bounds[1]]
        count, side = matrices.shape[:2]
        tenants = self._tenants(keys["tenant"])
        if len(tenants[0]) % side:
            cause = f"has {len(tenants[0])} VMs, but the trace needs a multiple of {side}"
            raise keys["tenant"].error(cause)
        groups = np.concatenate(tenants).reshape(-1, side)
        row, column = np.nonzero(matrices.any(0))
        self._count(len(groups) * len(row), keys["matrices"])
        first_line = rng.integers(count, size=len(groups), dtype=np.int32)
        first_line[0] = 0
        trace = Matrices(
            lines=matrices.reshape(count, -1) / matrices.sum(axis=2).mean(),
            line_s=self._span(keys["every"]) if "every" in keys else 1.0,
            cell=np.tile(row * side + column, len(groups)).astype(np.int32),
            first_line=first_line.repeat(len(row)),
        )
        pairs = pair_keys(groups[:, row].ravel(), groups[:, column].ravel())
        mbps = np.full(len(pairs), keys["rate"].parsed(parse_mbps))
        return replace(workload, keys=pairs, mbps=mbps, trace=trace)

    def _timed(self, workload: Workload, node: Node, rng: Generator, in_step: bool) -> Workload:
        keys = node.entries()
        start_s = keys["start"].parsed(parse_seconds) if "start" in keys else 0.0
        stop_s = keys["stop"].parsed(parse_seconds) if "stop" in keys else math.inf
        if start_s > self.duration_s - self.step_s / 2:
            raise keys["start"].error(f"the scenario ends at {self.duration_s:g} s")
        if stop_s - start_s < self.step_s * 0.999:
            raise keys["stop"].error(f"must be at least a step, {self.step_s:g} s, after the start")
        workload = replace(workload, start_s=start_s, stop_s=stop_s)
        if ("on" in keys) != ("off" in keys):
            raise node.error("the keys 'on' and 'off' go together")
        if "on" not in keys:
            return workload
        on_s, off_s = self._span(keys["on"]), self._span(keys["off"])
        # The first sender starts its cycle at the start, and the others anywhere in theirs.
        src, _ = ends(workload.keys)
        phase_s = rng.uniform(0, on_s + off_s, src.max() + 1)[src] * (src != src[0]) * (not in_step)
        return replace(workload, on_s=on_s, off_s=off_s, phase_s=phase_s)

    def _span(self, node: Node) -> float:
        if (seconds := node.parsed(parse_seconds)) < self.step_s * 0.999:
            raise node.error(f"is shorter than the scenario's step, {self.step_s:g} s")
        return seconds

    def _tenants(self, node: Node) -> list[Indices]:
        """The VMs of the tenant, or of each of its copies."""
        number = {tenant.name: index for index, tenant in enumerate(self.fabric.tenants)}
        name = node.choice(self.copies | number, "tenant")
        chosen = np.array([number[each] for each in self.copies.get(name, [name])])
        first, last = np.searchsorted(self.fabric.topology.vm_tenant, [chosen, chosen + 1])
        return [np.arange(a, b, dtype=np.int32) for a, b in zip(first, last, strict=True)]

    def _named(self, node: Node, vms: Indices) -> Indices:
        own = {self.fabric.vms[vm]: vm for vm in vms}
        chosen: dict[str, int] = {}
        for item in node.items() if isinstance(node.value, list) else [node]:
            if item.choice(own, "VM of this tenant") in chosen:
                raise item.error(f"{item.text()!r} is listed twice")
            chosen[item.text()] = own[item.text()]
        return np.array(list(chosen.values()), np.int32)

    def _count(self, pairs: int, node: Node) -> None:
        self.pairs += pairs
        if self.pairs > MAX_PAIRS:
            raise node.error(f"takes the scenario past the limit of {MAX_PAIRS:,} pairs")


def _but(vms: Indices, others: Indices) -> Indices:
    return vms[~np.isin(vms, others)]


def _variation(text: str) -> float:
    try:
        number = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number <= 3:
        raise ValueError(f"{text[:64]!r} is not between 0% and 300%")
    return number
