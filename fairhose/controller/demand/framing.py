"""The overhead of each pair: what a wire carries for its frames, beyond the rate that is counted.

Every frame takes the same framing, so small frames cost a link more. The overhead of full frames
stays inside the headroom, and only the rest is charged.

A sender could change its frames' size faster than it is measured. So the overhead of each VM and
of each busy pair is remembered: it rises at once and falls slowly. A VM's also stands in for what
its pairs have not been seen to send.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from fairhose.allocation.overhead import STEP, rounded
from fairhose.controller.demand.estimates import Estimates, Usage
from fairhose.fabric.keys import Keys, ends, find, merged
from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Floats, Indices
from fairhose.formats.units import ETHERNET_BYTES, FRAME_BYTES, FRAMING_BYTES, TUNNEL_BYTES

_IN_HEADROOM = 0.02  # the most overhead that goes uncharged. A real wire's full frames have less.
_FADING = 0.9  # what is left of a VM's past after each interval
_LEAST_FRAME_BYTES = TUNNEL_BYTES + ETHERNET_BYTES


@dataclass(frozen=True, eq=False)
class _ByPair:
    """The excess of those pairs that have one."""

    keys: Keys = field(default_factory=lambda: np.empty(0, np.int64))
    excess: Floats = field(default_factory=lambda: np.empty(0))

    def of(self, keys: Keys) -> Floats:
        row, found = find(keys, self.keys)
        excess = np.zeros(len(keys))
        excess[row[found]] = self.excess[found]
        return excess

    def peak_with(self, latest: "_ByPair") -> "_ByPair":
        keys = merged(self.keys, latest.keys)
        peak = np.maximum(_FADING * self.of(keys), latest.of(keys))
        return _ByPair(keys[peak >= STEP / 2], peak[peak >= STEP / 2])


@dataclass(frozen=True, eq=False)
class Framing:
    """A pair's or a VM's `excess` is its overhead above that of full frames."""

    added_bytes: int = 0  # by the links, to each frame
    full_frame_bytes: int = FRAME_BYTES
    latest: _ByPair = field(default_factory=_ByPair)
    busy: _ByPair = field(
        default_factory=_ByPair
    )  # a fading peak, from when it used half its limit
    # These are by VM, or None before the first measurement.
    vm_excess: Floats | None = None  # in the last interval
    usual_excess: Floats | None = None  # a fading peak

    @classmethod
    def of(cls, fabric: Fabric) -> "Framing":
        stated = fabric.queues.framing_bytes
        return cls(FRAMING_BYTES if stated is None else stated, fabric.frame_bytes)

    def after(self, usage: Usage, vm_min: Floats) -> "Framing":
        """Frames of unknown size count as full."""
        if not self.added_bytes:
            return self
        frame_bytes = np.broadcast_to(usage.frame_bytes, usage.keys.shape)
        small = np.flatnonzero(frame_bytes < self._nearly_full_bytes)
        excess = self._excess_of(np.maximum(frame_bytes[small], _LEAST_FRAME_BYTES))
        src, vms = usage.keys >> 32, len(vm_min)
        sent_mbps = np.maximum(np.bincount(src, usage.sent_mbps, vms), 1e-12)
        excess_mbps = np.bincount(src[small], usage.sent_mbps[small] * excess, vms)
        # Small frames far below a VM's minimum say little about the rest of it.
        usual = excess_mbps / np.maximum(sent_mbps, vm_min / 2)
        keys, busy = usage.keys[small], usage.sent_mbps[small] >= usage.limit_mbps[small] / 2
        return replace(
            self,
            latest=_ByPair(keys, excess),
            busy=self.busy.peak_with(_ByPair(keys[busy], excess[busy])),
            vm_excess=excess_mbps / sent_mbps,
            usual_excess=np.maximum(usual, _FADING * self._usual(vms)),
        )

    def carried_over(self, fabric: Fabric, vm: Indices) -> "Framing":
        """For an edited fabric, where `vm` has each old VM's new number, or -1."""
        new = Framing.of(fabric)
        if not new.added_bytes:
            return new
        usual = np.zeros(len(fabric.vms))
        usual[vm[vm >= 0]] = self._usual(len(vm))[vm >= 0]
        return replace(new, usual_excess=usual)

    def vm_overhead(self, vms: int) -> Floats:
        """For each VM, that of its new pairs."""
        return rounded(self._full_overhead + self._usual(vms))

    def overhead(self, pairs: Estimates, mbps: Floats, vms: int) -> Floats | None:
        """For each pair, if it sends `mbps`. None if no pair has any.

        What a pair is expected to send beyond its last rate counts as its VM's usual traffic, so
        that one which sent only acknowledgements does not pay for them when it starts a transfer.
        """
        usual = self._usual(vms)
        largest = max(each.excess.max(initial=0) for each in (self.latest, self.busy))
        if self._full_overhead + usual.max(initial=0) + largest < STEP / 2:
            return None
        src = ends(pairs.keys)[0]
        lapsed = usual if self.vm_excess is None else np.maximum(usual - self.vm_excess, 0)
        measured = self.latest.of(pairs.keys) + lapsed.take(src)
        known = np.maximum(np.minimum(pairs.sent_mbps / np.maximum(mbps, 1e-12), 1), pairs.greedy)
        excess = known * measured + (1 - known) * usual.take(src)
        excess = np.maximum(excess, self.busy.of(pairs.keys))
        most = self._excess_of(np.float64(_LEAST_FRAME_BYTES))
        overhead = rounded(self._full_overhead + np.minimum(excess, most))
        return overhead if overhead.any() else None

    def as_full_frames(self, mbps: Floats, overhead: Floats | None) -> Floats:
        """The rates at which full frames would load the links as much."""
        if overhead is None:
            return mbps
        return mbps * (1 + overhead) / (1 + rounded(np.full(1, self._full_overhead)))

    @property
    def counted_part(self) -> float:
        """Of a link that is full of full frames: what they take without their framing."""
        return self.full_frame_bytes / (self.full_frame_bytes + self.added_bytes)

    def _usual(self, vms: int) -> Floats:
        return np.zeros(vms) if self.usual_excess is None else self.usual_excess

    @property
    def _uncharged(self) -> float:
        return 1 + min(self.added_bytes / self.full_frame_bytes, _IN_HEADROOM)

    @property
    def _full_overhead(self) -> float:
        return (1 + self.added_bytes / self.full_frame_bytes) / self._uncharged - 1

    @property
    def _nearly_full_bytes(self) -> float:
        """The excess of larger frames is lost in the rounding."""
        return 1 / (1 / self.full_frame_bytes + STEP / 2 * self._uncharged / self.added_bytes)

    def _excess_of(self, frame_bytes: Floats | np.float64) -> Floats:
        per_byte = 1 / frame_bytes - 1 / self.full_frame_bytes
        return np.asarray(self.added_bytes / self._uncharged * per_byte)
