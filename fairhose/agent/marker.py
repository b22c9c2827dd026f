"""The agent's side of marker.c: attaching it to the VMs' devices, and its maps.

The maps hold all that an agent needs to know, and outlive it, so it can restart at any moment.
"""

from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from socket import if_indextoname

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fairhose.agent import devices
from fairhose.agent.classes import (
    BROADCAST,
    CLASS,
    LEAST_MBPS,
    OTHER,
    PARENT,
    Classes,
    largest_packet_bytes,
    short_queue_bytes,
)
from fairhose.agent.counters import CounterTable
from fairhose.agent.devices import Attachment
from fairhose.agent.vms import MOST_SENDERS, Vm
from fairhose.bpf.library import EGRESS, INGRESS, Programs
from fairhose.errors import UnavailableError
from fairhose.fabric.keys import find
from fairhose.fabric.marks import dscp
from fairhose.proto.agent import MAC_BITS, UNLISTED, Ids, pair_id

# Without a controller the fabric's queues may stand, and TCP needs a queue in proportion to those.
_QUEUE_SCALE_WITHOUT_LEASE = 4

# A burst may queue for the first time. It may take the second, to hold TCP's slow start.
_BURST_QUEUE_S = 0.1, 0.5
_SLOW_START_PACKETS = 32
_MOST_BURST_QUEUE_BYTES = 4 * 2**20
_MINIMUM_BURST_S = 0.2  # TCP's least timeout, so a sender makes up for one with yellow packets
_MAXIMUM_BURST_S = 0.02
_LEAST_BURST_PACKETS = 4
_MOST_KBPS = 10**9
_MOST_PAIRS = 2**18

_RATE = np.dtype([("kbps", "u8"), ("burst_bytes", "u8"), ("debt_bytes", "u8")])
_VM = np.dtype(
    [
        *((name, _RATE) for name in ("minimum", "maximum")),
        ("gateway", "u8"),
        ("attachment", "u4", 4),
        *((name, "u4") for name in ("port", "tenant", "dscp", "coloured", "limited")),
        *((name, "u4") for name in ("queue_scale", "frame_bytes", "copies")),
    ]
)
_VM_STATE = np.dtype([("private", "u8", 7)])
_PAIR = np.dtype(
    [
        ("grant", _RATE),
        *((name, "u8") for name in ("short_queue_bytes", "burst_queue_bytes", "largest_bytes")),
        ("number", "u8"),
        *((name, "f8") for name in ("limit_mbps", "grant_mbps")),
    ]
)
_PAIR_STATE = np.dtype([("slot", "u8"), ("private", "u8", 2)])
_QUEUE = np.dtype([("private", "u8", 6)])
_SENDER = np.dtype([("slot", "u8")])
_PEER = np.dtype([("tenant", "u8"), ("mac", "u8")])

# Each classifier's device and side. The VM's own device comes last, once the rest is whole.
_HOOKS = {
    "from_relay": ("relay", INGRESS),
    "after_shaper": ("marker", INGRESS),
    "before_shaper": ("shaper", INGRESS),
    "to_vm": ("device", EGRESS),
    "from_vm": ("device", INGRESS),
}


class Marker:
    def __init__(self) -> None:
        """Takes over the maps that an earlier agent left on its devices."""
        places = [(name, INGRESS) for name in devices.present() if devices.port_of(name)]
        self._programs = programs = Programs(Path(__file__).with_name("marker.o"), places)
        self._vms = programs.map("vms", "u4", _VM)
        self._vm_states = programs.map("vm_states", "u4", _VM_STATE)
        self._peers = programs.map("peers", _PEER, "u1")
        self._pairs = programs.map("pairs", "u8", _PAIR)
        self._queues = programs.map("queues", "u8", _QUEUE)
        self._sent = CounterTable(
            programs.map("pair_states", "u8", _PAIR_STATE),
            programs.shared_array("departed", _MOST_PAIRS, 3),
        )
        self._arrived = CounterTable(
            programs.map("senders", "u8", _SENDER),
            programs.shared_array("arrivals", MOST_SENDERS, 2),
        )

    @property
    def coloured(self) -> bool:
        return bool(self._vms.items()[1]["coloured"].any())

    def attachments(self) -> dict[int, Attachment]:
        vms = self._vms.items()[1]
        return {int(vm["port"]): Attachment(*vm["attachment"].tolist()) for vm in vms}

    def attach(self, attachment: Attachment) -> None:
        for hook in _hooks(attachment):
            self._programs.attach(*hook)

    def is_attached(self, attachment: Attachment) -> bool:
        try:
            return all(self._programs.is_attached(*hook) for hook in _hooks(attachment))
        except OSError:  # a device has gone
            return False

    def detach(self, attachment: Attachment) -> None:
        """Frees the VM's own device, if that is still there."""
        with suppress(OSError, UnavailableError):
            for side in (INGRESS, EGRESS):
                self._programs.detach(if_indextoname(attachment.device), side)

    def set_vms(
        self,
        vms: Mapping[int, Vm],
        attached: Mapping[int, Attachment],
        limited: Container[int],
        coloured: bool,
        leased: bool,
    ) -> None:
        """Writes the attached VMs to the maps, and removes all others. All are by port."""
        tenants = {vm.vni: vm.peers for vm in vms.values()}
        peers = {(vni, mac) for vni, macs in tenants.items() for mac in macs}
        self._peers.update(list(peers), [1] * len(peers))
        self._peers.delete(list(set(self._peers.items()[0].tolist()) - peers))

        entries: dict[int, tuple] = {}
        for port, attachment in attached.items():
            entry = _vm_entry(vms[port], attachment, port in limited, coloured, leased)
            entries |= {index: entry for index in attachment if index}
        had = set(self._vm_states.items()[0].tolist())
        self._vm_states.set_zeros(list(attached.keys() - had))
        self._vms.update(list(entries), list(entries.values()))
        self._vms.delete(list(set(self._vms.items()[0].tolist()) - entries.keys()))
        self._vm_states.delete(list(had - attached.keys()))

        macs = {vni: np.array(sorted(each), np.uint64) for vni, each in tenants.items()}
        senders = (_ids(port, macs[vms[port].vni]) for port in sorted(vms))
        wanted, counted = np.concatenate([np.empty(0, np.uint64), *senders]), self._arrived.ids
        self._arrived.remove(counted[~find(wanted, counted)[1]])
        self._arrived.add(wanted[~find(counted, wanted)[1]])

    def classes(self) -> dict[int, Classes]:
        """By port. A table that an earlier agent did not finish is removed."""
        ids, entries = self._pairs.items()
        rows = np.zeros(len(ids), CLASS)
        rows["mac"] = ids & MAC_BITS
        for name in ("number", "grant_mbps", "limit_mbps"):
            rows[name] = entries[name]
        tables = {}
        for port in np.unique(ids >> 48).tolist():
            table = rows[ids >> 48 == port]
            if np.isin([UNLISTED, PARENT, OTHER, BROADCAST], table["mac"].astype(int)).all():
                tables[port] = table
            else:
                self.remove_classes(port, table)
        return tables

    def add_counters(self, port: int, macs: Ids, numbers: Ids) -> None:
        """Starts from zero for these pairs, and for the queues of these classes."""
        self._sent.add(_ids(port, macs))
        self._queues.set_zeros(_ids(port, numbers))

    def set_classes(self, vm: Vm, classes: Classes) -> None:
        """The common class is written last, so that a pair which takes over its number is never
        sent to the next one.
        """
        classes = classes[::-1]
        self._pairs.update(_ids(vm.port, classes["mac"]), _pair_entries(classes, vm))

    def remove_pairs(self, port: int, macs: Ids) -> None:
        self._pairs.delete(_ids(port, macs))
        self._sent.remove(_ids(port, macs))

    def remove_queues(self, port: int, numbers: Ids) -> None:
        self._queues.delete(_ids(port, numbers))

    def remove_classes(self, port: int, classes: Classes) -> None:
        self.remove_pairs(port, classes["mac"])
        self.remove_queues(port, classes["number"])

    def counts(self, ids: Ids) -> NDArray[np.int64]:
        """Rows of sent bytes, sent packets and dropped packets, of pairs that have been set."""
        return self._sent.read().take(self._sent.ids.searchsorted(ids), axis=0)

    def arrivals(self) -> tuple[Ids, NDArray[np.int64]]:
        """The pairs that have received, and rows of their bytes and packets."""
        counts = self._arrived.read()
        rows = np.flatnonzero(counts[:, 1])
        return self._arrived.ids[rows], counts.take(rows, axis=0)

    def notices(self) -> list[int]:
        return self._programs.pop_all("notices")


def _hooks(attachment: Attachment) -> Iterator[tuple[str, str, int]]:
    for classifier, (role, side) in _HOOKS.items():
        if index := getattr(attachment, role):
            yield classifier, if_indextoname(index), side


def _ids(port: int, low: Ids) -> Ids:
    return np.uint64(pair_id(port, 0)) | low


def _vm_entry(vm: Vm, attachment: Attachment, limited: bool, coloured: bool, leased: bool) -> tuple:
    return (
        _rates(vm.min_mbps, _MINIMUM_BURST_S, vm),
        _rates(vm.max_mbps, _MAXIMUM_BURST_S, vm, debt_s=vm.green_burst_s),
        vm.gateway,
        attachment,
        vm.port,
        vm.vni,
        dscp(replace(vm.queues, drop_precedence=coloured), vm.traffic_class),
        coloured,
        limited,
        1 if leased else _QUEUE_SCALE_WITHOUT_LEASE,
        vm.frame_bytes,
        vm.copies,
    )


def _pair_entries(classes: Classes, vm: Vm) -> NDArray:
    bytes_per_s = 125_000 * np.maximum(classes["limit_mbps"], LEAST_MBPS)
    usual, longest = (seconds * bytes_per_s for seconds in _BURST_QUEUE_S)
    burst = np.maximum(usual, _SLOW_START_PACKETS * vm.frame_bytes)
    burst = np.minimum(burst, np.minimum(longest, _MOST_BURST_QUEUE_BYTES))
    entries = np.zeros(len(classes), _PAIR)
    entries["grant"] = _rates(classes["grant_mbps"], vm.green_burst_s, vm)
    entries["short_queue_bytes"] = short = short_queue_bytes(classes, vm)
    entries["burst_queue_bytes"] = np.maximum(burst, short)
    entries["largest_bytes"] = largest_packet_bytes(classes, vm)
    for name in ("number", "grant_mbps", "limit_mbps"):
        entries[name] = classes[name]
    return entries


def _rates(mbps: ArrayLike, burst_s: float, vm: Vm, debt_s: float = 0.0) -> NDArray:
    """Green packets pass an empty bucket too. The other packets make up for `debt_s` of that."""
    kbps = np.minimum(np.ceil(np.multiply(mbps, 1e3)), _MOST_KBPS)
    burst_bytes = np.maximum(125 * kbps * burst_s, _LEAST_BURST_PACKETS * vm.frame_bytes)
    rates = np.zeros(kbps.shape, _RATE)
    rates["kbps"], rates["debt_bytes"] = kbps, 125 * kbps * debt_s
    rates["burst_bytes"] = burst_bytes * (kbps > 0)
    return rates
