"""What an agent and the controller tell each other, and how it crosses the wire.

A host knows a pair by the sender's port and the receiver's MAC, as one 64-bit id. Unlike the
indices of VMs, these ids survive an edit of the fabric file and a restart.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fairhose.fabric.topology import Floats
from fairhose.fabric.wiring import format_mac
from fairhose.proto.v1 import agent_pb2 as pb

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


def packed_reading(reading: Reading) -> pb.ReadShapersResponse:
    return pb.ReadShapersResponse(
        clock_s=reading.clock_s,
        limits=_packed(reading.limits),
        counts=reading.counts.astype("<i8").tobytes(),
        arrival_ids=reading.arrival_ids.astype("<u8").tobytes(),
        arrivals=reading.arrivals.astype("<i8").tobytes(),
        token=reading.token,
    )


def unpacked_reading(reply: pb.ReadShapersResponse) -> Reading:
    limits, arrival_ids = _unpacked(reply.limits), _ascending(reply.arrival_ids)
    counts = np.frombuffer(reply.counts, "<i8").reshape(len(limits.ids), 3)
    arrivals = np.frombuffer(reply.arrivals, "<i8").reshape(len(arrival_ids), 2)
    return Reading(reply.clock_s, limits, counts, arrival_ids, arrivals, reply.token)


def packed_update(update: Update) -> pb.SetShapersRequest:
    return pb.SetShapersRequest(
        changed=_packed(update.changed),
        removed=update.removed.astype("<u8").tobytes(),
        lease_s=update.lease_s,
        token=update.token,
        drop_precedence=update.drop_precedence,
    )


def unpacked_update(request: pb.SetShapersRequest) -> Update:
    if not 0 < request.lease_s <= MAX_LEASE_S:
        raise ValueError(f"lease_s must be above 0 and at most {MAX_LEASE_S}")
    changed, removed = _unpacked(request.changed), np.frombuffer(request.removed, "<u8")
    return Update(changed, removed, request.lease_s, request.token, request.drop_precedence)


def _packed(limits: HostLimits) -> pb.ShaperLimits:
    return pb.ShaperLimits(
        ids=limits.ids.astype("<u8").tobytes(),
        mbps=limits.mbps.astype("<f8").tobytes(),
        grant_mbps=limits.grant_mbps.astype("<f8").tobytes(),
    )


def _unpacked(limits: pb.ShaperLimits) -> HostLimits:
    ids = _ascending(limits.ids)
    mbps, grant = np.frombuffer(limits.mbps, "<f8"), np.frombuffer(limits.grant_mbps, "<f8")
    if len(mbps) != len(ids) or not ((mbps > 0) & (mbps < np.inf)).all():
        raise ValueError("each id needs a limit that is finite and above zero")
    if len(grant) != len(ids) or not ((grant >= 0) & (grant < np.inf)).all():
        raise ValueError("each id needs a grant that is finite and not negative")
    return HostLimits(ids, mbps, grant)


def _ascending(packed: bytes) -> Ids:
    ids = np.frombuffer(packed, "<u8")
    if (ids[1:] <= ids[:-1]).any():
        raise ValueError("ids must ascend")
    return ids
