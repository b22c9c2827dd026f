"""The delay models beside their peers: accuracy, speed at equal accuracy, and growth with size."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fairhose.errors import InputError
from fairhose.models.delay.methods import Method, Simulator, load_method
from fairhose.models.delay.predictor import DelayModel
from fairhose.models.delay.random_networks import challenge
from fairhose.models.delay.scores import Scores, labelled_samples, score
from fairhose.queueing.network import Flows, Network, Source, offered_load
from fairhose.queueing.sample import Observed, Sample
from fairhose.queueing.simulation import packets_per_s, simulate
from fairhose.reports.terminal import say

_SHORT_RUN = 500  # packets for the average flow
_LONGEST_RUN = 32_000
_OWN_SAMPLES = 8
_LABEL_SEED = 1


def run(folders: Sequence[Path], full_runs: int, paths: int) -> None:
    """Prints Markdown. Times are CPU time on one core, without reading or compiling."""
    sets = {folder.resolve().name: list(labelled_samples(folder, [])) for folder in folders}
    sets = sets or {"random networks, simulated labels": list(_own_samples())}
    methods: dict[str, Method] = {
        "M/M/1/K": load_method("mm1k"),
        f"Simulation, {_SHORT_RUN} packets a flow": Simulator(packets_per_flow=_SHORT_RUN),
        "Steredeg": load_method("steredeg"),
        "Default": load_method("default"),
    }
    _heading("MAPE (median), and time for one sample", "Data", "Samples", *methods)
    for name, samples in sets.items():
        _row(name, len(samples), *(_cell(method, samples) for method in methods.values()))

    if full_runs:
        heads = "Data", "Samples", "Full run", "Packets/s", "Default", "Run as accurate", "Speed-up"
        _heading("\nOn evenly spaced samples, the simulator beside the default model", *heads)
        for name, samples in sets.items():
            chosen = samples[:: max(len(samples) // full_runs, 1)][:full_runs]
            _row(name, len(chosen), *_against_simulator(methods["Default"], chosen))

    if paths:
        title = "\nThe default model on 288 hosts at 100 Gbit/s, with the busiest link at 95%"
        _heading(title, "Paths", "Hops", "Time", "For each hop", "Mean delay", "Simulated")
        model = DelayModel()
        model.warm_up()
        for count in filter(None, (paths // 100, paths // 10, paths // 2, paths)):
            _row(*_at_size(model, count))


def leaf_spine(count: int, hosts: int = 288, spines: int = 4) -> tuple[Network, Flows]:
    """Random pairs in different racks of 12, half of them shaped, each pinned to one spine."""
    rng, leaves = np.random.default_rng(count), hosts // 12
    uplinks = leaves * spines
    src, spine = rng.integers(hosts, size=count), rng.integers(spines, size=count)
    dst = (src // 12 + rng.integers(1, leaves, count)) % leaves * 12 + rng.integers(12, size=count)
    up, down = (2 * hosts + host // 12 * spines + spine for host in (src, dst))
    network = Network.of(np.repeat([100e9, 400e9], [2 * hosts, 2 * uplinks]), buffer_packets=4000)
    flows = Flows.of(
        rng.lognormal(0, 0.5, count),
        np.column_stack([src, up, uplinks + down, hosts + dst]).tolist(),
        source=rng.choice([Source.POISSON, Source.SHAPED], count),
    )
    scale = 0.95 / offered_load(network, flows).max()
    return network, replace(flows, rate_bps=flows.rate_bps * scale)


def _at_size(model: DelayModel, count: int) -> tuple[str, ...]:
    network, flows = leaf_spine(count)
    times = []
    for _ in range(3):
        began = time.process_time()
        predicted = model.predict(network, flows).delay_s
        times.append(time.process_time() - began)
    duration = 4e6 / packets_per_s(flows)
    seen = simulate(network, flows, duration, warm_up_s=duration / 4)
    hops = len(flows.path_links)
    return (
        f"{count:,}",
        f"{hops:,}",
        f"{min(times) * 1e3:,.1f} ms",
        f"{min(times) / hops * 1e6:.2f} µs",
        f"{np.average(predicted, weights=flows.rate_bps) * 1e6:.3f} µs",
        f"{np.nansum(seen.delay_s * seen.delivered) / seen.delivered.sum() * 1e6:.3f} µs",
    )


def _against_simulator(default: Method, samples: list[Sample]) -> tuple[str, ...]:
    """Doubles the run until it is as accurate as the model, and interpolates to equal error."""
    model = _warm_score(default, samples)
    Simulator(packets_per_flow=1)(samples[0])  # compiles it
    full = score(Simulator(), samples)
    runs: list[Scores] = []
    packets = _SHORT_RUN // 4
    while packets <= _LONGEST_RUN and not (runs and runs[-1].mape <= model.mape):
        runs.append(score(Simulator(packets_per_flow=packets), samples))
        packets *= 2
    last, sent = runs[-1], packets / 2 * np.mean([len(sample.flows) for sample in samples])
    equal_s, bound = last.cpu_s, "over " if last.mape > model.mape else ""
    if not bound and len(runs) > 1:
        errors, times = np.log([(run.mape, run.cpu_s) for run in (last, runs[-2])]).T
        equal_s = np.exp(np.interp(np.log(model.mape), errors, times))
    return (
        _summary(full),
        f"{sent / last.cpu_s / 1e6:.1f} million",
        _summary(model),
        f"{bound}{equal_s * 1e3:,.0f} ms",
        f"{bound}{equal_s / model.cpu_s:,.0f}x",
    )


def _own_samples() -> Iterator[Sample]:
    rng = np.random.default_rng(2020)
    for number in range(_OWN_SAMPLES):
        drawn = challenge(rng)
        assert drawn.link_ends is not None
        nodes = [str(node) for node in range(drawn.link_ends.max() + 1)]
        place, ends = f"sample {number}", drawn.link_ends
        sample = Sample(place, nodes, ends, drawn.network, drawn.flows, drawn.delay_cap_s)
        seen = Simulator(seed=_LABEL_SEED).measure(sample)
        yield replace(sample, observed=Observed(seen.delay_s, seen.loss, seen.duration_s))


def _warm_score(method: Method, samples: list[Sample]) -> Scores:
    method(samples[0])
    return score(method, samples)


def _cell(method: Method, samples: list[Sample]) -> str:
    try:
        return _summary(_warm_score(method, samples))
    except InputError:
        return "cannot represent it"


def _summary(scores: Scores) -> str:
    return f"{scores.mape:.2%} ({scores.median:.2%}), {scores.cpu_s * 1e3:,.1f} ms"


def _heading(title: str, *names: str) -> None:
    say(f"{title}:\n")
    _row(*names)
    _row(*["---"] * len(names))


def _row(*cells: object) -> None:
    say(f"| {' | '.join(map(str, cells))} |")
