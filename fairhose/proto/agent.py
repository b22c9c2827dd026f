"""What an agent and the controller tell each other.

A host knows a pair by the sender's port and the receiver's MAC, as one 64-bit id. Unlike the
indices of VMs, these ids survive an edit of the fabric file and a restart.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fairhose.fabric.topology import Floats
from fairhose.fabric.wiring import format_mac

MAX_LEASE_S = 600
Ids = NDArray[np.uint64]
UNLISTED = 0  # in place of a MAC: all the pairs of a VM that have no entry of their own
MAC_BITS = 2**48 - 1


def pair_id(port: int, mac: int) -> int:
    return port << 48 | mac


def split_id(pair: int) -> tuple[int, int]:
    return pair >> 48, pair & MAC_BITS


def unlisted_id(ids: Ids) -> Ids:
    return ids & ~np.uint64(MAC_BITS)


@dataclass(frozen=True, eq=False)
class HostLimits:
    ids: Ids  # sorted
    mbps: Floats
    grant_mbps: Floats  # a VM's unlisted pairs have none


NO_LIMITS = HostLimits(np.empty(0, np.uint64), np.empty(0), np.empty(0))


@dataclass(frozen=True, eq=False)
class Reading:
    clock_s: float  # the host's own
    limits: HostLimits
    counts: NDArray[np.int64]  # rows of sent bytes, sent packets and dropped packets
    arrival_ids: Ids  # sorted: the pairs that its VMs have received from
    arrivals: NDArray[np.int64]  # rows of delivered bytes and packets
    token: int


@dataclass(frozen=True, eq=False)
class Update:
    changed: HostLimits
    removed: Ids
    lease_s: float
    token: int  # of the reading that it follows
    drop_precedence: bool

    def __len__(self) -> int:
        return len(self.changed.ids) + len(self.removed)

    def lines(self) -> list[str]:
        def named(pair: int) -> str:
            port, mac = split_id(pair)
            return f"shaper port={port} to={format_mac(mac) if mac else 'unlisted'}"

        new = self.changed
        rows = zip(new.ids.tolist(), new.mbps, new.grant_mbps, strict=True)
        sets = [f"set {named(p)} {mbps:.4g}Mbps grant={grant:.4g}Mbps" for p, mbps, grant in rows]
        return sets + [f"delete {named(pair)}" for pair in self.removed.tolist()]


@dataclass(frozen=True)
class Receipt:
    clock_s: float
    refused: list[str]
    overtaken: bool = False  # refused only because a newer reading was already on its way
