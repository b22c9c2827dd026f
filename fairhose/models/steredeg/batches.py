"""Steredeg's training data: new random networks for every step, labelled by the default model.

A batch is a function of the seed and its number, so a run can stop, resume and draw anywhere.
"""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache

import numpy as np

from fairhose.models.delay.methods import Simulator
from fairhose.models.delay.predictor import DelayModel
from fairhose.models.delay.random_networks import CHALLENGE_CAP, challenge
from fairhose.models.steredeg.graph import Arrays, bipartite, room_needed
from fairhose.models.workers import run_jobs
from fairhose.queueing.network import Floats, Ints, Scheduler, side_by_side
from fairhose.queueing.sample import Sample

LONGEST_PATH = 10
HELD_OUT_PACKETS_PER_FLOW = 10_000
_TRAINING, _HELD_OUT, _SURVEY = range(3)  # separate streams of random numbers
_SURVEYED_NETWORKS = 200


@dataclass(frozen=True, eq=False)
class Batch:
    """Labels are in the order of the flows, and nan where there is none."""

    graph: Arrays
    delay_s: Floats


def draw_sample(rng: np.random.Generator) -> Sample:
    """A random network with the 2020 challenge's schedulers, sources and ranges."""
    while True:
        drawn = challenge(rng)
        network, flows, ends = drawn.network, drawn.flows, drawn.link_ends
        assert ends is not None
        if (network.scheduler != Scheduler.FIFO).all() and flows.hops.max() <= LONGEST_PATH:
            nodes = [str(node) for node in range(ends.max() + 1)]
            return Sample("a random network", nodes, ends, network, flows, CHALLENGE_CAP)


def room_for(networks: int) -> Ints:
    """Room that holds most draws of so many networks, and seldom leaves much unused."""
    rng = np.random.default_rng([_SURVEY])
    needs = [room_needed(draw_sample(rng), LONGEST_PATH) for _ in range(_SURVEYED_NETWORKS)]
    usual = networks * np.mean(needs, axis=0) + networks**0.5 * np.std(needs, axis=0)
    room = np.ceil(np.maximum(usual, np.max(needs, axis=0)) / 8).clip(min=1).astype(np.int64) * 8
    room[3:] = np.minimum.accumulate(room[3:])
    return room


def training_batch(job: tuple[int, int, int, Ints]) -> Batch:
    """While the networks overflow the room, the one most to blame gives way to another."""
    seed, number, networks, room = job
    rng = np.random.default_rng([_TRAINING, seed, number])
    samples = [draw_sample(rng) for _ in range(networks)]
    needs = np.array([room_needed(sample, LONGEST_PATH) for sample in samples])
    while (fullness := needs.sum(axis=0) / room).max() > 1:
        largest = needs[:, fullness.argmax()].argmax()
        samples[largest] = draw_sample(rng)
        needs[largest] = room_needed(samples[largest], LONGEST_PATH)
    network, flows = side_by_side([(sample.network, sample.flows) for sample in samples])
    delay_s = np.full(room[3], np.nan)
    delay_s[: len(flows)] = _default_model().predict(network, flows, CHALLENGE_CAP).delay_s
    return Batch(bipartite(samples, room), delay_s)


def training_batches(
    seed: int, numbers: Sequence[int], networks: int, processes: int | None, scheduler: str | None
) -> Generator[Batch, None, None]:
    """The batches with these numbers, in order. They all have the same shapes."""
    room = room_for(networks)
    jobs = [(seed, number, networks, room) for number in numbers]
    early: dict[int, Batch] = {}
    made = run_jobs(training_batch, jobs, processes=processes, scheduler=scheduler)
    with closing(made):
        for position in range(len(jobs)):
            while position not in early:
                early.update([next(made)])
            yield early.pop(position)


def held_out_batch(networks: int, processes: int | None, scheduler: str | None) -> Batch:
    """Networks that no run trains on, labelled by the packet simulator."""
    jobs = [(number, HELD_OUT_PACKETS_PER_FLOW) for number in range(networks)]
    labelled = dict(run_jobs(_simulated, jobs, processes=processes, scheduler=scheduler))
    samples, delays = zip(*(labelled[number] for number in range(networks)), strict=True)
    return Batch(bipartite(samples), np.concatenate(delays))


def _simulated(job: tuple[int, int]) -> tuple[Sample, Floats]:
    number, packets_per_flow = job
    sample = draw_sample(np.random.default_rng([_HELD_OUT, number]))
    return sample, Simulator(packets_per_flow=packets_per_flow).measure(sample).delay_s


@cache
def _default_model() -> DelayModel:
    return DelayModel()
