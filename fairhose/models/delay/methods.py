"""The ways to get a sample's delays, behind one signature."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fairhose.errors import InputError, errors_at
from fairhose.formats.units import parse_mbps
from fairhose.queueing.datanet.reading import read_datanet
from fairhose.queueing.formulas import predict_mm1k
from fairhose.queueing.prediction import Prediction
from fairhose.queueing.sample import Sample
from fairhose.queueing.simulation import Measurement, packets_per_s, simulate

Method = Callable[[Sample], Prediction]

METHODS = ("default", "steredeg", "steredeg-single", "mm1k", "simulator")
# A full run is about as long as those behind the DataNet labels, within limits on its packets.
_PACKETS_PER_FLOW = 40_000
_FULL_RUN_PACKETS = (2e6, 3e7)
_WARM_UP = 0.05


@dataclass(frozen=True)
class Simulator:
    """A run lasts `duration_s`, or `packets_per_flow` on average, or else is a full run."""

    duration_s: float | None = None
    packets_per_flow: float | None = None
    warm_up_s: float | None = None
    seed: int = 0

    def measure(self, sample: Sample, percentiles: bool = False) -> Measurement:
        flows, duration = sample.flows, self.duration_s
        if duration is None:
            packets = float(np.clip(_PACKETS_PER_FLOW * len(flows), *_FULL_RUN_PACKETS))
            if self.packets_per_flow is not None:
                packets = self.packets_per_flow * max(len(flows), 1)
            duration = packets / (packets_per_s(flows) or 1.0)
        # The queues at a path's end see no traffic until its first packets have come that far.
        travel_s = flows.sum_over_path(sample.network.propagation_s[flows.path_links])
        settled_s = _WARM_UP * duration + travel_s.max(initial=0)
        return simulate(
            sample.network,
            flows,
            duration,
            warm_up_s=settled_s if self.warm_up_s is None else self.warm_up_s,
            seed=self.seed,
            delay_cap_s=sample.delay_cap_s,
            percentiles=percentiles,
        )

    def __call__(self, sample: Sample) -> Prediction:
        return as_prediction(sample, self.measure(sample))


def as_prediction(sample: Sample, seen: Measurement) -> Prediction:
    """A flow that sent but never delivered is late by the cap, if there is one."""
    starved = (seen.sent > 0) & (seen.delivered == 0) & np.isfinite(sample.delay_cap_s)
    return Prediction(np.where(starved, sample.delay_cap_s, seen.delay_s), seen.loss)


def load_method(name: str, weights: Path | None = None) -> Method:
    if name not in METHODS:
        raise InputError(f"unknown model {name!r}: expected one of {', '.join(METHODS)}")
    if name == "default":
        from fairhose.models.delay.predictor import DelayModel

        model = DelayModel(weights)
        return lambda sample: model.predict(sample.network, sample.flows, sample.delay_cap_s)
    if name in ("steredeg", "steredeg-single"):
        from fairhose.models.steredeg.predictor import SteredegModel

        return SteredegModel(weights, single=name == "steredeg-single").predict
    if weights:
        raise InputError(f"{name} has no weights")
    if name == "simulator":
        return Simulator()
    return lambda sample: predict_mm1k(sample.network, sample.flows, sample.delay_cap_s)


def read_samples(
    path: Path, traffic: Path | None, routes: Path | None, default_rate: str | None
) -> Iterator[Sample]:
    """The samples of a DataNet folder, or the one sample of a graph file with its traffic."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.is_dir():
        if traffic or routes or default_rate:
            options = "--traffic, --routes and --default-rate"
            raise InputError(f"{path}: {options} go with a graph file, not a folder")
        return read_datanet(path)
    if path.name.endswith(".tar.gz"):
        raise InputError(f"{path}: give its folder, which also holds graphs/ and routings/")
    from fairhose.queueing.network_files.reading import read_network

    with errors_at("--default-rate"):
        default_bps = None if default_rate is None else parse_mbps(default_rate) * 1e6
    return iter([read_network(path, traffic, routes, default_bps)])
