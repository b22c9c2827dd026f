"""Steredeg's ensemble, ready to answer."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from fairhose.errors import InputError
from fairhose.models.delay.random_networks import CHALLENGE_RATES
from fairhose.models.delay.storage import load_parameters, read_notes
from fairhose.models.steredeg.graph import SteredegGraph, bipartite
from fairhose.models.steredeg.network import ENSEMBLES, Steredeg, harmonic_mean, member_delays
from fairhose.queueing.network import Source
from fairhose.queueing.prediction import Prediction
from fairhose.queueing.sample import Sample

WEIGHTS_FORMAT = "fairhose-steredeg-1"
SHIPPED_WEIGHTS = Path(__file__).with_name("weights.safetensors")
MAX_HOP_STATES = 64_000_000  # hops times the hidden width, which bounds memory to a few gigabytes


class SteredegModel:
    """The harmonic mean of four networks, or the first of them if `single`.

    It knows the 2020 challenge's system, and no other.
    """

    def __init__(self, weights: Path | None = None, single: bool = False) -> None:
        torch.set_num_threads(1)
        path = weights or SHIPPED_WEIGHTS
        shapes = ENSEMBLES.get(read_notes(path).get("size", ""), ENSEMBLES["small"])
        ensemble = nn.ModuleList(map(Steredeg, shapes)).eval()
        load_parameters(ensemble, path, WEIGHTS_FORMAT)
        self.members = list(ensemble)[: 1 if single else None]
        self._max_hops = MAX_HOP_STATES // max(shape.hidden for shape in shapes)

    def predict(self, sample: Sample) -> Prediction:
        if not len(sample.flows):
            return Prediction(np.zeros(0), np.zeros(0))
        if (hops := len(sample.flows.path_links)) > self._max_hops:
            raise InputError(
                f"the flows have {hops:,} hops in all; Steredeg's model takes {self._max_hops:,}"
            )
        delays = member_delays(self.members, SteredegGraph.of(bipartite([sample])))
        delay = harmonic_mean(delays).double().numpy()
        return Prediction(delay, np.full(len(delay), np.nan), _outside(sample))


def _outside(sample: Sample) -> tuple[str, ...]:
    network, flows = sample.network, sample.flows
    alike = {
        "link rates": np.isin(network.rate_bps, CHALLENGE_RATES).all(),
        "buffers": (network.buffer_packets == 32).all(),
        "wires": not (network.propagation_s.any() or network.burst_bits.any()),
        "sources": (flows.source == Source.POISSON).all() and flows.rate_bps.max() <= 2100,
        "packet sizes": np.allclose(flows.size_moment(2), (300**2 + 1700**2) / 2),
    }
    return tuple(f"its {what} are not the 2020 challenge's" for what in alike if not alike[what])
