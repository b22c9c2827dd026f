"""How fast TCP speeds up where its round trips take time: it doubles its rate in each."""

from dataclasses import replace

import numpy as np

from fairhose.fabric.topology import Floats
from fairhose.simulator.scenario.workloads import Offer

_FIRST_WINDOW_FRAMES = 10
_QUEUEING = 0.9  # of what its shaper lets through: a pair that sends less has no queue there


class SlowStart:
    """In each step, call `limited` and then `sent`."""

    def __init__(self, pairs: int, step_s: float, frame_mbit: float) -> None:
        self._step_s, self._frame_mbit = step_s, frame_mbit
        self._reached_mbps, self._mean_mbps = np.zeros(pairs), np.zeros(pairs)

    def limited(self, offer: Offer, most_mbps: Floats, rtt_s: Floats) -> tuple[Offer, Floats]:
        """The offer as the shapers see it, and each pair's mean rate on its way to `most_mbps`."""
        rows = np.flatnonzero(offer.elastic & (rtt_s > 0) & (most_mbps > self._reached_mbps))
        most, rounds = most_mbps[rows], self._step_s / rtt_s[rows]
        first_mbps = _FIRST_WINDOW_FRAMES * offer.flows[rows] * self._frame_mbit / rtt_s[rows]
        start = np.minimum(np.maximum(self._reached_mbps[rows], first_mbps), most)
        rising = np.minimum(np.log2(most / start), rounds)  # in round trips
        end = start * 2**rising
        self._reached_mbps, self._mean_mbps = most_mbps.copy(), most_mbps.copy()
        self._reached_mbps[rows] = end
        self._mean_mbps[rows] = ((end - start) / np.log(2) + end * (rounds - rising)) / rounds
        slow = self._mean_mbps < _QUEUEING * most_mbps
        return replace(offer, mbps=np.where(slow, self._mean_mbps, offer.mbps)), self._mean_mbps

    def sent(self, mbps: Floats) -> None:
        """A pair that a link held back goes on from the rate that it got."""
        self._reached_mbps = np.where(mbps < 0.999 * self._mean_mbps, mbps, self._reached_mbps)
