"""The `generate` section of a scenario, which spells out a large fabric file from a few numbers."""

from typing import Any

import numpy as np

from fairhose.formats.document import Node

MAX_HOSTS, MAX_VMS = 20_000, 200_000

_SIZES = ("spines", "leaves", "hosts_per_leaf")
_LINKS = ("host_link", "spine_link")
_OPTIONAL = ("queues", "mtu", "link_delay")
_THIRD_TIER = ("pods", "super_spines", "super_spine_link")


def expand(node: Node, seed: int) -> tuple[Node, dict[str, list[str]]]:
    """The fabric's document, and the names of the copies of each tenant."""
    given = node.entries()
    third = _THIRD_TIER if given.keys() & _THIRD_TIER else ()
    keys = node.fields((*_SIZES, *_LINKS, "tenants", *third), _OPTIONAL)
    pods = keys["pods"].integer(1, 256) if third else 1
    spines = keys["spines"].integer(1, 64)
    leaves, per_leaf = (keys[key].integer(1, MAX_HOSTS) for key in _SIZES[1:])
    if (hosts := pods * leaves * per_leaf) > MAX_HOSTS:
        raise node.error(f"{hosts:,} hosts are past the limit of {MAX_HOSTS:,}")

    def pod(number: int) -> dict[str, Any]:
        own = range(number * leaves, (number + 1) * leaves)
        return {
            "spines": _names("spine", number * spines, spines),
            "leaves": {f"leaf{n + 1}": _names("host", n * per_leaf, per_leaf) for n in own},
        }

    network = pod(0)
    if third:
        network = {
            "pods": {f"pod{number + 1}": pod(number) for number in range(pods)},
            "super_spines": _names("super", 0, keys["super_spines"].integer(1, 1024)),
        }
    network |= {key: keys[key] for key in (*_LINKS, "super_spine_link", *_OPTIONAL) if key in keys}
    tenants, copies = _tenants(keys["tenants"], hosts, seed)
    return _as_node({"fabric": network, "tenants": tenants}, node), copies


def _tenants(node: Node, hosts: int, seed: int) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """VMs are dealt to the hosts at random, equally many to each."""
    kinds, total = [], 0
    for name, kind in node.entries().items():
        keys = dict(kind.fields(("vms",), ("min", "max", "copies", "class", "delay_objective")))
        vms = keys.pop("vms").integer(2, MAX_VMS)
        count = keys.pop("copies").integer(1, MAX_VMS) if "copies" in keys else 1
        if (total := total + vms * count) > MAX_VMS:
            raise kind.error(f"{total:,} VMs are past the limit of {MAX_VMS:,}")
        kinds.append((name, _names(name, 0, count) if count > 1 else [name], vms, keys))
    places = iter(np.random.default_rng(seed).permutation(np.arange(total) % hosts).tolist())
    tenants: dict[str, Any] = {}
    for kind_name, names, vms, keys in kinds:
        for name in names:
            if name in tenants:
                raise node.entries()[kind_name].error(f"{name!r} already names a tenant")
            placed = {vm: f"host{next(places) + 1}" for vm in _names(f"{name}-", 0, vms)}
            tenants[name] = keys | {"vms": placed}
    return tenants, {name: names for name, names, _, _ in kinds}


def _names(stem: str, first: int, count: int) -> list[str]:
    return [f"{stem}{number + 1}" for number in range(first, first + count)]


def _as_node(value: Any, origin: Node) -> Node:
    """What was generated stands, in messages, where the section does."""
    if isinstance(value, Node):
        return value
    if isinstance(value, dict):
        value = {key: _as_node(item, origin) for key, item in value.items()}
    elif isinstance(value, list):
        value = [_as_node(item, origin) for item in value]
    return Node(value, origin.source, origin.line, origin.key, origin.parent)
