"""The demands file: what each pair of VMs wants to send."""

from array import array
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from fairhose.errors import InputError
from fairhose.fabric.keys import pair_keys
from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Demands
from fairhose.formats.document import unknown
from fairhose.formats.table import Table
from fairhose.formats.text import canonical


def pair_of(fabric: Fabric, src: str, dst: str) -> tuple[int, int]:
    """The indices of two different VMs of one tenant."""
    src, dst = canonical(src), canonical(dst)
    for name in (src, dst):
        if name not in fabric.vm_index:
            raise InputError(unknown("VM", name, fabric.vms))
    s, t = fabric.vm_index[src], fabric.vm_index[dst]
    if s == t:
        raise InputError(f"{src!r} cannot send to itself")
    if fabric.topology.vm_tenant[s] != fabric.topology.vm_tenant[t]:
        owners = f"{fabric.tenant_of(s).name!r} and {fabric.tenant_of(t).name!r}"
        raise InputError(f"{src!r} and {dst!r} belong to different tenants, {owners}")
    return s, t


def demands_by_name(fabric: Fabric, mbps: Mapping[tuple[str, str], float]) -> Demands:
    ends = np.array([pair_of(fabric, *pair) for pair in mbps], np.int32).reshape(-1, 2)
    return Demands(ends[:, 0], ends[:, 1], np.array(list(mbps.values()), float))


def load_demands(path: Path | str, fabric: Fabric) -> Demands:
    """Reads a demands file. Pairs stay in file order, those with a demand of 0 included."""
    table = Table(path, ("src", "dst", "demand_mbps"))
    ends, lines, mbps = array("i"), array("i"), array("d")
    for src, dst, demand in table:
        ends.extend(table.parsed(pair_of, fabric, src, dst))
        mbps.append(table.amount(demand, "demand_mbps"))
        lines.append(table.line)
    senders, receivers = np.array(ends, np.int32).reshape(-1, 2).T.copy()
    keys = pair_keys(senders, receivers)
    order = np.argsort(keys, kind="stable")
    if len(repeats := np.flatnonzero(np.diff(keys[order]) == 0)):
        first, again = order[repeats[0]], order[repeats[0] + 1]
        pair = f"{fabric.vms[senders[first]]!r} to {fabric.vms[receivers[first]]!r}"
        raise InputError(f"{path}:{lines[again]}: {pair} is already on line {lines[first]}")
    return Demands(senders, receivers, np.array(mbps))
