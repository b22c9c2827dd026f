"""How readings and updates cross an agent's stream: as packed arrays of what has changed.

Unpacking raises ValueError for a message that makes no sense.
"""

import numpy as np
from numpy.typing import NDArray

from fairhose.fabric.keys import find, merged
from fairhose.fabric.topology import Floats
from fairhose.proto.agent import MAX_LEASE_S, NO_LIMITS, HostLimits, Ids, Reading, Receipt, Update
from fairhose.proto.v1 import agent_pb2 as pb

_ID, _RATE, _COUNT, _ROW = map(np.dtype, ("<u8", "<f8", "<i8", "<u4"))

# The metadata with which an agent accepts a stream.
ACCEPTED = (("fairhose-agent", "accepted"),)

# What the first reading of a stream follows.
NO_READING = Reading(
    0.0, NO_LIMITS, np.empty((0, 3), np.int64), NO_LIMITS.ids, np.empty((0, 2), np.int64), 0
)


def packed_reading(reading: Reading, previous: Reading) -> pb.ConnectResponse:
    old, new = previous.limits, reading.limits
    received = previous.arrival_ids, reading.arrival_ids
    limits, counts = _carried(old.ids, new.ids, _rates(old), previous.counts)
    (arrivals,) = _carried(*received, previous.arrivals)
    changes = pb.ShaperReading(
        clock_s=reading.clock_s,
        token=reading.token,
        shaped=_id_changes(old.ids, new.ids),
        limits=_row_changes(limits, _rates(new), _RATE),
        counts=_row_changes(counts, reading.counts, _COUNT),
        received=_id_changes(*received),
        arrivals=_row_changes(arrivals, reading.arrivals, _COUNT),
    )
    return pb.ConnectResponse(reading=changes)


def unpacked_reading(changes: pb.ShaperReading, previous: Reading) -> Reading:
    """Whatever has not changed is shared with `previous`."""
    limits = previous.limits
    ids, (mbps, grant, counts) = _with_ids(
        changes.shaped, limits.ids, limits.mbps, limits.grant_mbps, previous.counts
    )
    if ids is not limits.ids or changes.limits.values:
        rates = np.empty((2, len(ids)))
        rates[0], rates[1] = mbps, grant
        _set_rows(changes.limits, rates.T, _RATE)
        limits = _checked(ids, rates[0], rates[1])
    received, (arrivals,) = _with_ids(changes.received, previous.arrival_ids, previous.arrivals)
    counts, arrivals = (
        _with_counts(changes.counts, counts),
        _with_counts(changes.arrivals, arrivals),
    )
    return Reading(changes.clock_s, limits, counts, received, arrivals, changes.token)


def packed_update(update: Update, read_in_s: float) -> pb.ConnectRequest:
    request, changed = pb.ConnectRequest(), update.changed
    packed = request.update
    packed.ids, packed.removed = _packed(changed.ids, _ID), _packed(update.removed, _ID)
    packed.mbps, packed.grant_mbps = (
        _packed(changed.mbps, _RATE),
        _packed(changed.grant_mbps, _RATE),
    )
    packed.lease_s, packed.token = update.lease_s, update.token
    packed.drop_precedence, packed.read_in_s = update.drop_precedence, read_in_s
    return request


def unpacked_update(packed: pb.ShaperUpdate) -> Update:
    if not 0 < packed.lease_s <= MAX_LEASE_S:
        raise ValueError(f"lease_s must be above 0 and at most {MAX_LEASE_S}")
    if not 0 <= packed.read_in_s <= MAX_LEASE_S:
        raise ValueError(f"read_in_s must be from 0 to {MAX_LEASE_S}")
    rates = (np.frombuffer(column, _RATE) for column in (packed.mbps, packed.grant_mbps))
    changed, removed = _checked(_ascending(packed.ids), *rates), np.frombuffer(packed.removed, _ID)
    return Update(changed, removed, packed.lease_s, packed.token, packed.drop_precedence)


def packed_receipt(receipt: Receipt) -> pb.ConnectResponse:
    packed = pb.ShaperReceipt(clock_s=receipt.clock_s, refused=receipt.refused)
    return pb.ConnectResponse(receipt=packed)


def packed_notices(ids: list[int]) -> pb.ConnectResponse:
    return pb.ConnectResponse(noticed=np.array(ids, _ID).tobytes())


def unpacked_notices(packed: bytes) -> Ids:
    return np.frombuffer(packed, _ID)


def _packed(values: NDArray, dtype: np.dtype) -> bytes:
    return np.asarray(values, dtype).tobytes()


def _rates(limits: HostLimits) -> Floats:
    return np.column_stack([limits.mbps, limits.grant_mbps])


def _carried(old: Ids, new: Ids, *tables: NDArray) -> tuple[NDArray, ...]:
    """The tables' rows for the new ids. An id that is new has zeros."""
    if np.array_equal(old, new):
        return tables
    row, kept = find(old, new)
    carried = tuple(np.zeros((len(new), *table.shape[1:]), table.dtype) for table in tables)
    for table, rows in zip(tables, carried, strict=True):
        rows[kept] = table[row[kept]]
    return carried


def _id_changes(old: Ids, new: Ids) -> pb.IdChanges:
    added, removed = new[~find(old, new)[1]], old[~find(new, old)[1]]
    return pb.IdChanges(added=_packed(added, _ID), removed=_packed(removed, _ID))


def _row_changes(old: NDArray, new: NDArray, dtype: np.dtype) -> pb.RowChanges:
    rows = np.flatnonzero((old != new).any(axis=1))
    if len(rows) * (_ROW.itemsize + dtype.itemsize * new.shape[1]) >= dtype.itemsize * new.size:
        return pb.RowChanges(values=_packed(new, dtype))
    return pb.RowChanges(rows=_packed(rows, _ROW), values=_packed(new[rows], dtype))


def _with_ids(changes: pb.IdChanges, old: Ids, *tables: NDArray) -> tuple[Ids, tuple[NDArray, ...]]:
    if not (changes.added or changes.removed):
        return old, tables
    new = merged(old[~find(_ascending(changes.removed), old)[1]], _ascending(changes.added))
    return new, _carried(old, new, *tables)


def _with_counts(changes: pb.RowChanges, counts: NDArray[np.int64]) -> NDArray[np.int64]:
    if changes.rows:
        _set_rows(changes, counts := counts.copy(), _COUNT)
    elif values := changes.values:
        counts = np.frombuffer(values, _COUNT).reshape(counts.shape)
    return counts


def _set_rows(changes: pb.RowChanges, table: NDArray, dtype: np.dtype) -> None:
    values = np.frombuffer(changes.values, dtype)
    if rows := changes.rows:
        try:
            table[np.frombuffer(rows, _ROW)] = values.reshape(len(rows) // 4, table.shape[1])
        except IndexError:
            raise ValueError("a changed row is beyond its table") from None
    elif len(values):
        table[:] = values.reshape(table.shape)


def _checked(ids: Ids, mbps: Floats, grant: Floats) -> HostLimits:
    """The place of the least or the most is that of a NaN, if there is one."""
    if len(mbps) != len(ids) or len(grant) != len(ids):
        raise ValueError("each id needs one limit and one grant")
    if len(ids) and not 0 < mbps[mbps.argmin()] <= mbps[mbps.argmax()] < np.inf:
        raise ValueError("each id needs a limit that is finite and above zero")
    if len(ids) and not 0 <= grant[grant.argmin()] <= grant[grant.argmax()] < np.inf:
        raise ValueError("each id needs a grant that is finite and not negative")
    return HostLimits(ids, mbps, grant)


def _ascending(packed: bytes) -> Ids:
    ids = np.frombuffer(packed, _ID)
    if (ids[1:] <= ids[:-1]).any():
        raise ValueError("ids must ascend")
    return ids
