"""Training data: random networks with simulated labels, stored in numbered shards.

A shard is a pure function of its name, so generation can stop, resume and run anywhere.
"""

import os
import zlib
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from fairhose.errors import InputError
from fairhose.models.delay.random_networks import FAMILIES
from fairhose.models.workers import run_jobs
from fairhose.queueing.network import Floats, Flows, Ints, Network, side_by_side
from fairhose.queueing.simulation import simulate
from fairhose.saving import replace_file, require_writable

FORMAT_VERSION = 1
# Per family: networks in a shard, packets simulated per link, and the warm-up on top of that.
RECIPE = {
    "challenge": (6, 20_000, 0.06),
    "bursty": (1, 16_000, 0.1),
    "wan": (2, 16_000, 0.15),
    "lab": (5, 30_000, 0.25),
    "fabric": (2, 20_000, 0.3),
}
# Held-out runs are longer, so that their noise does not hide the difference between two models.
RUN_LENGTH = {"train": 1, "held-out": 12}


@dataclass(frozen=True, eq=False)
class Labels:
    """Simulated results for F flows, H hops and L links. Delays are nan where no packet arrived."""

    family: Ints  # [F] position in FAMILIES
    scenario: Ints  # [F] which of the shard's networks the flow is in
    warm_up_s: Floats  # [F]
    duration_s: Floats  # [F]
    delay_cap_s: Floats  # [F]
    sent_bps: Floats  # [F]
    delivered: Floats  # [F]
    delay_s: Floats  # [F]
    loss: Floats  # [F]
    hop_arrived: Floats  # [H]
    hop_dropped: Floats  # [H]
    hop_wait_s: Floats  # [H]
    link_ends: Ints  # [L, 2] numbered within each network; -1 where the family has no nodes


@dataclass(frozen=True, eq=False)
class Shard:
    """Several networks side by side."""

    network: Network
    flows: Flows
    labels: Labels


_PARTS: dict[str, Any] = {"network": Network, "flows": Flows, "labels": Labels}


def make_shard(split: str, number: int) -> Shard:
    rng = np.random.default_rng([zlib.crc32(split.encode()), number])
    parts: list[tuple[Network, Flows]] = []
    labels = []
    for family, (name, draw) in enumerate(FAMILIES.items()):
        count, packets_per_link, warm_up = RECIPE[name]
        for scenario in [draw(rng) for _ in range(count)]:
            network, flows, ends = scenario.network, scenario.flows, scenario.link_ends
            hops_per_s = float((flows.rate_bps / flows.size_moment()) @ flows.hops)
            duration = RUN_LENGTH[split] * packets_per_link * network.links / hops_per_s
            seen = simulate(
                network,
                flows,
                duration,
                warm_up_s=warm_up * duration,
                seed=int(rng.integers(2**32)),
                delay_cap_s=scenario.delay_cap_s,
            )
            labels.append(
                Labels(
                    family=np.full(len(flows), family),
                    scenario=np.full(len(flows), len(parts)),
                    warm_up_s=np.full(len(flows), warm_up * duration),
                    duration_s=np.full(len(flows), duration),
                    delay_cap_s=np.full(len(flows), scenario.delay_cap_s),
                    sent_bps=seen.sent_bits / duration,
                    delivered=seen.delivered,
                    delay_s=seen.delay_s,
                    loss=seen.loss,
                    hop_arrived=seen.hop_arrived,
                    hop_dropped=seen.hop_dropped,
                    hop_wait_s=seen.hop_wait_s,
                    link_ends=np.full((network.links, 2), -1) if ends is None else ends,
                )
            )
            parts.append((network, flows))
    columns = {
        field.name: np.concatenate([getattr(part, field.name) for part in labels])
        for field in fields(Labels)
    }
    return Shard(*side_by_side(parts), Labels(**columns))


def encode_shard(job: tuple[str, int]) -> bytes:
    shard = make_shard(*job)
    arrays = {
        f"{part}.{name}": np.ascontiguousarray(values)
        for part, record in vars(shard).items()
        for name, values in vars(record).items()
    }
    return save({"format_version": np.array([FORMAT_VERSION]), **arrays})


def load_shard(path: Path) -> Shard:
    try:
        arrays = load_file(path)
    except SafetensorError as error:
        raise InputError(f"{path}: damaged ({error}); delete it to have it made again") from None
    if list(arrays.get("format_version", [])) != [FORMAT_VERSION]:
        raise InputError(f"{path}: not a shard of format version {FORMAT_VERSION}")
    parts = {
        part: kind(**{field.name: arrays[f"{part}.{field.name}"] for field in fields(kind)})
        for part, kind in _PARTS.items()
    }
    return Shard(**parts)


def ensure_shards(
    folder: Path,
    split: str,
    count: int,
    *,
    processes: int | None = None,
    scheduler: str | None = None,
    report: Callable[[str], None] = lambda line: None,
) -> list[Path]:
    """The paths of a split's first `count` shards, after simulating those that are missing."""
    paths = [folder / f"{split}-{number:06}.safetensors" for number in range(count)]
    jobs = [(split, number) for number, path in enumerate(paths) if not os.path.lexists(path)]
    if jobs:
        require_writable(folder)
        folder.mkdir(parents=True, exist_ok=True)
    encoded = run_jobs(encode_shard, jobs, processes=processes, scheduler=scheduler)
    for done, (position, content) in enumerate(encoded, 1):
        path = paths[jobs[position][1]]
        if not os.path.lexists(path):
            replace_file(path, content)
        if done % 20 == 0 or done == len(jobs):
            report(f"simulated {done} of {len(jobs)} missing {split} shards")
    return paths
