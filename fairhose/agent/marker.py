"""The agent's side of marker.c: attaching it to the VMs' devices, and its maps.

The maps hold all that an agent needs to know, and outlive it, so it can restart at any moment.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from socket import if_nametoindex

import numpy as np
from numpy.typing import NDArray

from fairhose.agent.tc import LEAST_MBPS, Class
from fairhose.agent.vms import Vm
from fairhose.bpf.detour import ROOT
from fairhose.bpf.library import INGRESS, Programs
from fairhose.fabric.keys import find
from fairhose.fabric.marks import dscp
from fairhose.formats.units import FRAME_BYTES
from fairhose.proto.agent import Ids, pair_id, split_id

# A queue that has stood for a second is this long.
QUEUE_S, LEAST_QUEUE_PACKETS = 0.005, 4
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

_RATE = [("kbps", "u8"), ("burst_bytes", "u8"), ("debt_bytes", "u8")]
_VM = np.dtype(
    [
        *((name, _RATE) for name in ("minimum", "maximum")),
        *((name, "u4") for name in ("port", "tenant", "dscp", "coloured")),
        ("queue_scale", "u8"),
    ]
)
_VM_STATE = np.dtype([("private", "u8", 7)])
_PAIR = np.dtype(
    [
        ("grant", _RATE),
        *((name, "u8") for name in ("short_queue_bytes", "burst_queue_bytes", "class")),
        *((name, "f8") for name in ("limit_mbps", "grant_mbps")),
    ]
)
_PAIR_STATE = np.dtype([("counts", "i8", 3), ("private", "u8", 2)])
_QUEUE = np.dtype([("private", "u8", 4)])
_ARRIVED = np.dtype([("counts", "i8", 2)])
_PEER = np.dtype([("tenant", "u8"), ("mac", "u8")])
_HOOKS = {"from_vm": ROOT, "to_vm": INGRESS}


class Marker:
    def __init__(self, vms: Iterable[Vm]) -> None:
        """Takes over the maps that an earlier agent left on these VMs' devices."""
        places = [(vm.device, parent) for vm in vms for parent in _HOOKS.values()]
        self._programs = programs = Programs(Path(__file__).with_name("marker.o"), places)
        self._vms = programs.map("vms", "u4", _VM)
        self._vm_states = programs.map("vm_states", "u4", _VM_STATE)
        self._peers = programs.map("peers", _PEER, "u1")
        self._pairs = programs.map("pairs", "u8", _PAIR)
        self._pair_states = programs.map("pair_states", "u8", _PAIR_STATE)
        self._queues = programs.map("queues", "u8", _QUEUE)
        self._arrivals = programs.map("arrivals", "u8", _ARRIVED)

    @property
    def coloured(self) -> bool:
        return bool(self._vms.items()[1]["coloured"].any())

    def attach(self, vm: Vm) -> None:
        for classifier, parent in _HOOKS.items():
            self._programs.attach(classifier, vm.device, parent)

    def is_attached(self, vm: Vm) -> bool:
        return all(self._programs.is_attached(name, vm.device, at) for name, at in _HOOKS.items())

    def detach(self, vm: Vm) -> None:
        for parent in _HOOKS.values():
            self._programs.detach(vm.device, parent)

    def set_vms(self, vms: Iterable[Vm], coloured: bool, leased: bool) -> None:
        """Writes these VMs to the maps, and removes all others."""
        listed = {if_nametoindex(vm.device): vm for vm in vms}
        peers = {
            (vni, mac)
            for vni, macs in {v.vni: v.peers for v in listed.values()}.items()
            for mac in macs
        }
        self._peers.update(list(peers), [1] * len(peers))
        self._peers.delete(list(set(self._peers.items()[0].tolist()) - peers))

        gone = list(set(self._vm_states.items()[0].tolist()) - listed.keys())
        self._vm_states.add_zeros(list(listed))
        self._vms.update(list(listed), [_vm_entry(v, coloured, leased) for v in listed.values()])
        self._vms.delete(gone)
        self._vm_states.delete(gone)

        by_port = {vm.port: vm.peers for vm in listed.values()}
        ends = map(split_id, self._arrivals.items()[0].tolist())
        self._arrivals.delete([pair_id(p, mac) for p, mac in ends if mac not in by_port.get(p, ())])

    def classes(self) -> dict[int, Class]:
        """Each pair's class, by the pair's id."""
        ids, entries = self._pairs.items()
        columns = entries[["class", "grant_mbps", "limit_mbps"]].tolist()
        return {pair: Class(*row) for pair, row in zip(ids.tolist(), columns, strict=True)}

    def set_pairs(self, classes: Mapping[int, Class], vms: Mapping[int, Vm]) -> None:
        self._pair_states.add_zeros(list(classes))
        self._queues.add_zeros(_queue_ids(classes))
        entries = [_pair_entry(each, vms[split_id(pair)[0]]) for pair, each in classes.items()]
        self._pairs.update(list(classes), entries)

    def remove_pairs(self, classes: Mapping[int, Class]) -> None:
        self._pairs.delete(list(classes))
        self._pair_states.delete(list(classes))
        self._queues.delete(_queue_ids(classes))

    def remove_queues(self, classes: Iterable[tuple[int, int]]) -> None:
        """Each of `classes` is a port and a class's number."""
        self._queues.delete([pair_id(port, number) for port, number in classes])

    def counts(self, ids: Ids) -> NDArray[np.int64]:
        """Rows of sent bytes, sent packets and dropped packets, of pairs that have been set."""
        known, states = self._pair_states.items()
        return states["counts"][find(known, ids)[0]]

    def arrivals(self) -> tuple[Ids, NDArray[np.int64]]:
        """The pairs that have received, and rows of their bytes and packets."""
        ids, arrived = self._arrivals.items()
        return ids, arrived["counts"]

    def notices(self) -> list[int]:
        return self._programs.pop_all("notices")


def _vm_entry(vm: Vm, coloured: bool, leased: bool) -> tuple:
    return (
        _rate(vm.min_mbps, _MINIMUM_BURST_S),
        _rate(vm.max_mbps, _MAXIMUM_BURST_S, debt_s=vm.green_burst_s),
        vm.port,
        vm.vni,
        dscp(replace(vm.queues, drop_precedence=coloured), vm.traffic_class),
        coloured,
        1 if leased else _QUEUE_SCALE_WITHOUT_LEASE,
    )


def _pair_entry(pair: Class, vm: Vm) -> tuple:
    bytes_per_s = 125_000 * max(pair.ceil_mbps, LEAST_MBPS)
    short = max(QUEUE_S * bytes_per_s, LEAST_QUEUE_PACKETS * FRAME_BYTES)
    usual, longest = (seconds * bytes_per_s for seconds in _BURST_QUEUE_S)
    burst = min(max(usual, _SLOW_START_PACKETS * FRAME_BYTES), longest, _MOST_BURST_QUEUE_BYTES)
    grant = _rate(pair.rate_mbps, vm.green_burst_s)
    queues = round(short), round(max(burst, short))
    return grant, *queues, pair.number, pair.ceil_mbps, pair.rate_mbps


def _queue_ids(classes: Mapping[int, Class]) -> list[int]:
    return [pair_id(split_id(pair)[0], each.number) for pair, each in classes.items()]


def _rate(mbps: float, burst_s: float, debt_s: float = 0.0) -> tuple[int, int, int]:
    """Green packets pass an empty bucket too. The other packets make up for `debt_s` of that."""
    kbps = min(math.ceil(1e3 * mbps), _MOST_KBPS)
    burst_bytes = max(round(125 * kbps * burst_s), _LEAST_BURST_PACKETS * FRAME_BYTES)
    return kbps, burst_bytes if kbps else 0, round(125 * kbps * debt_s)
