"""Checks the input of the compiled kernels, which trust every index and number they are given."""

from dataclasses import fields, replace

import numpy as np
from numpy.typing import NDArray

from fairhose.allocation.kernels import kernel
from fairhose.allocation.overhead import MAX_OVERHEAD, rounded
from fairhose.errors import InputError
from fairhose.fabric.keys import pair_keys
from fairhose.fabric.topology import Demands, Floats, Indices, Routes, Topology

MAX_PAIRS = 12_000_000
MAX_LINKS = 8_000_000  # VMs, hosts, uplinks and core links together
MAX_PLANES = 1024
MAX_MBPS = 1e12


def checked_topology(topology: Topology) -> Topology:
    """The same topology, in arrays of the exact types that the kernels are compiled for."""
    arrays = {field.name: np.asarray(getattr(topology, field.name)) for field in fields(topology)}
    if arrays["uplink_mbps"].ndim != 2 or arrays["core_mbps"].ndim != 2:
        raise InputError("topology: uplink_mbps and core_mbps need a row for each leaf and pod")
    vms, hosts = arrays["vm_host"].size, arrays["host_leaf"].size
    (leaves, planes), pods = arrays["uplink_mbps"].shape, len(arrays["core_mbps"])
    if not 1 <= planes <= MAX_PLANES:
        raise InputError(f"topology: {planes} planes, but 1 to {MAX_PLANES} are supported")
    if vms + hosts + (leaves + pods) * planes > MAX_LINKS:
        raise InputError(f"topology: past the limit of {MAX_LINKS:,} VMs and links")

    def indices(name: str, size: int, stop: int) -> Indices:
        return _indices(f"topology.{name}", arrays[name], size, stop)

    def rates(name: str, *shape: int) -> Floats:
        return _amounts(f"topology.{name}", arrays[name], shape)

    unlimited = arrays["vm_max"] == np.inf
    arrays["vm_max"] = np.where(unlimited, MAX_MBPS, arrays["vm_max"])
    checked = Topology(
        vm_host=indices("vm_host", vms, hosts),
        vm_tenant=indices("vm_tenant", vms, 2**31),
        vm_min=rates("vm_min", vms),
        vm_max=rates("vm_max", vms),
        host_leaf=indices("host_leaf", hosts, leaves),
        host_mbps=rates("host_mbps", hosts),
        leaf_pod=indices("leaf_pod", leaves, pods),
        uplink_mbps=rates("uplink_mbps", leaves, planes),
        core_mbps=rates("core_mbps", pods, planes),
    )
    if (inverted := checked.vm_min > checked.vm_max).any():
        raise InputError(f"topology.vm_min[{inverted.argmax()}] is above that VM's maximum")
    return replace(checked, vm_max=np.where(unlimited, np.inf, checked.vm_max))


def checked_demands(demands: Demands, topology: Topology) -> Demands:
    pairs = np.size(demands.src)
    if pairs > MAX_PAIRS:
        raise InputError(f"demands: {pairs:,} pairs are past the limit of {MAX_PAIRS:,}")
    vms = len(topology.vm_host)
    src = _indices("demands.src", np.asarray(demands.src), pairs, vms)
    dst = _indices("demands.dst", np.asarray(demands.dst), pairs, vms)
    mbps = _amounts("demands.mbps", np.asarray(demands.mbps), (pairs,))
    stray, ascending = _scan_pairs(src.view(np.uint32), dst.view(np.uint32), topology.vm_tenant)
    if stray >= 0:
        cause = "goes to itself" if src[stray] == dst[stray] else "joins two tenants"
        raise InputError(f"demands[{stray}]: the pair from VM {src[stray]} to {dst[stray]} {cause}")
    if not ascending:
        _refuse_repeats("demands", "VM", src, dst)
    return Demands(src, dst, mbps)


def checked_routes(routes: Routes, topology: Topology) -> Routes:
    count, hosts = np.size(routes.src_host), len(topology.host_leaf)
    src = _indices("routes.src_host", np.asarray(routes.src_host), count, hosts)
    dst = _indices("routes.dst_host", np.asarray(routes.dst_host), count, hosts)
    share = np.asarray(routes.share) if count else np.zeros((0, topology.planes))
    share = _amounts("routes.share", share, (count, topology.planes))
    if (uneven := np.abs(np.einsum("rp->r", share) - 1) > 1e-6).any():
        raise InputError(f"routes.share[{uneven.argmax()}] does not sum to 1")
    _refuse_repeats("routes", "host", src, dst)
    return Routes(src, dst, share)


def checked_overhead(overhead: Floats, pairs: int) -> Floats:
    return rounded(_amounts("overhead", np.asarray(overhead), (pairs,), MAX_OVERHEAD))


def _indices(place: str, values: NDArray, size: int, stop: int) -> Indices:
    _require_shape(place, values, (size,))
    if size and values.dtype.kind not in "iu":
        raise InputError(f"{place} must hold integers")
    if size and (values.min() < 0 or values.max() >= stop):
        at = np.argmax((values < 0) | (values >= stop))
        raise InputError(f"{place}[{at}] is {values[at]}, outside 0 to {stop - 1}")
    return np.require(values, np.int32, ("C", "A", "W"))


def _amounts(place: str, values: NDArray, shape: tuple[int, ...], most: float = MAX_MBPS) -> Floats:
    _require_shape(place, values, shape)
    if values.dtype.kind not in "iuf":
        raise InputError(f"{place} must hold numbers")
    if values.size and not (values.min() >= 0 and values.max() <= most):
        at = np.argmin((values >= 0) & (values <= most))
        raise InputError(f"{place}[{at}] is {values.flat[at]}, outside 0 to {most:g}")
    return np.require(values, np.float64, ("C", "A", "W"))


def _require_shape(place: str, values: NDArray, shape: tuple[int, ...]) -> None:
    if values.shape != shape:
        raise InputError(f"{place} has shape {values.shape}, but {shape} is needed")


def _refuse_repeats(place: str, end: str, src: Indices, dst: Indices) -> None:
    keys = pair_keys(src, dst)
    if (keys[1:] > keys[:-1]).all():
        return
    keys.sort()
    if len(repeated := keys[1:][keys[1:] == keys[:-1]]):
        first, second = divmod(int(repeated[0]), 2**32)
        raise InputError(f"{place}: the pair from {end} {first} to {second} appears twice")


@kernel
def _scan_pairs(src: NDArray, dst: NDArray, vm_tenant: Indices) -> tuple[int, bool]:
    """The first pair that is not between two VMs of a tenant, or -1; and whether pairs ascend."""
    ascending, last = True, -1
    for pair in range(len(src)):
        if src[pair] == dst[pair] or vm_tenant[src[pair]] != vm_tenant[dst[pair]]:
            return pair, False
        key = np.int64(src[pair]) << 32 | np.int64(dst[pair])
        ascending &= bool(key > last)
        last = int(key)
    return -1, ascending
