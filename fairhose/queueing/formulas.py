"""The textbook estimate of delay: every link an M/M/1/K queue, blind to classes."""

import numpy as np

from fairhose.queueing.network import Floats, Flows, Network, check_fit
from fairhose.queueing.prediction import Prediction

_ROUNDS = 12


def mm1k(load: Floats, places: Floats) -> tuple[Floats, Floats]:
    """The loss, and the mean time in the system in service times. `places` counts the server."""
    # The occupancy at load r mirrors that at 1 / r, which keeps every power at most 1.
    ratio = np.minimum(np.minimum(load, 1 / np.maximum(load, 1e-300)), 1 - 1e-6)
    tail = ratio**places
    first = (1 - ratio) / (1 - ratio * tail)
    # An admitted packet finds 0 to places - 1 others, with geometric odds.
    found = ratio / (1 - ratio) - places * tail / (1 - tail)
    over = load > 1
    return np.where(over, first, first * tail), 1 + np.where(over, places - 1 - found, found)


def predict_mm1k(network: Network, flows: Flows, delay_cap_s: float = np.inf) -> Prediction:
    """Solves the links together, with each flow thinned by the losses before it."""
    check_fit(network, flows)
    link, flow = flows.path_links, flows.flow_of_hop
    rate, size = flows.rate_bps[flow], flows.size_moment()[flow]
    rate = np.maximum(rate, 1e-12 * network.rate_bps[link])
    mean_bits = np.bincount(link, rate, network.links) + 1e-300
    mean_bits /= np.bincount(link, rate / size, network.links) + 1e-300
    waiting = np.minimum(network.buffer_packets[:, 0], network.buffer_bits[:, 0] / mean_bits)
    log_kept = np.zeros(len(link))
    for _ in range(_ROUNDS):
        before = log_kept.cumsum() - log_kept
        arriving = rate * np.exp(before - before[flows.path_start[flow]])
        load = np.bincount(link, arriving, network.links) / network.rate_bps
        loss, sojourn = mm1k(load, waiting + 1)
        log_kept = np.log1p(-np.minimum(loss, 1 - 1e-12))[link]
    link_s = sojourn * mean_bits / network.rate_bps + network.propagation_s
    delay = np.minimum(flows.sum_over_path(link_s[link]), delay_cap_s)
    return Prediction(delay, np.abs(np.expm1(flows.sum_over_path(log_kept))))
