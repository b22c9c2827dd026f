"""The fabric file: its switches, links and tenants."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal, cast

import numpy as np

from fairhose.fabric import wiring_file
from fairhose.fabric.admission import admit
from fairhose.fabric.model import Fabric, Link, Queues, Tenant
from fairhose.fabric.topology import Topology
from fairhose.fabric.wiring import MAX_VNI, numbered
from fairhose.formats.document import Node, parse_document, unknown
from fairhose.formats.text import read_text
from fairhose.formats.units import DEFAULT_MTU, format_rate, parse_mbps, parse_seconds

FORMAT_VERSION = 1
MAX_FILE_MIB = 64
MAX_CLASSES = 8
MAX_UPLINKS = 4_000_000
MAX_NAME = 128
MTUS = 1330, 9600  # the least leaves a VM what IPv6 needs
MAX_LINK_DELAY_MS = 1000


def load_fabric(path: Path | str) -> Fabric:
    """Reads, validates and admits a fabric file."""
    return parse_fabric(read_text(path, MAX_FILE_MIB), str(path))


def parse_fabric(text: str, source: str = "fabric") -> Fabric:
    return fabric_from(parse_document(text, source))


def fabric_from(document: Node) -> Fabric:
    top = document.fields(("fabric", "tenants"), ("version", "switches"))
    if "version" in top and top["version"].integer(1, 10**6) > FORMAT_VERSION:
        raise top["version"].error(f"this release reads up to version {FORMAT_VERSION}")
    fabric, vm_nodes = _with_tenants(_network(top["fabric"]), top["tenants"])
    fabric = replace(fabric, given=wiring_file.read(fabric, vm_nodes, top.get("switches")))
    wiring_file.check_derived(fabric, vm_nodes)
    admit(fabric, document.source)
    return fabric


def _claim(name: str, node: Node, taken: dict[str, Node], what: str) -> str:
    if len(name) > MAX_NAME or not name.isprintable():
        raise node.error(f"a name has at most {MAX_NAME} characters, all printable")
    if name in taken:
        raise node.error(f"{name!r} already names {what} on line {taken[name].line}")
    taken[name] = node
    return name


def _network(node: Node) -> Fabric:
    """The switches and links, as a fabric without tenants."""
    three_tier = "pods" in node.entries()
    shape = ("pods", "super_spines", "super_spine_link") if three_tier else ("spines", "leaves")
    optional = "links", "queues", "mtu", "link_delay"
    keys = node.fields((*shape, "spine_link", "host_link"), optional)
    pods = [keys]
    if three_tier:
        pods = [pod.fields(("spines", "leaves")) for pod in keys["pods"].entries().values()]
    taken: dict[str, Node] = {}

    def switch(name: str, place: Node) -> str:
        return _claim(name, place, taken, "a switch or host")

    def listed(names: Node) -> tuple[str, ...]:
        return tuple(switch(item.text(), item) for item in names.items())

    spines: list[tuple[str, ...]] = []
    leaf_pod: dict[str, int] = {}
    host_leaf: dict[str, int] = {}
    for pod in pods:
        spines.append(listed(pod["spines"]))
        if not spines[-1]:
            raise pod["spines"].error("needs at least one spine")
        if len(spines[-1]) != len(spines[0]):
            raise pod["spines"].error(f"every pod needs as many as the first, {len(spines[0])}")
        for leaf, hosts in pod["leaves"].entries().items():
            host_leaf |= dict.fromkeys(listed(hosts), len(leaf_pod))
            leaf_pod[switch(leaf, hosts)] = len(spines) - 1
    if not host_leaf:
        raise node.error("needs at least one host")
    planes = len(spines[0])
    supers = listed(keys["super_spines"]) if three_tier else ()
    if three_tier and (not supers or len(supers) % planes):
        raise keys["super_spines"].error(f"needs a multiple of the spines in a pod, {planes}")
    if len(leaf_pod) * planes + len(spines) * len(supers) > MAX_UPLINKS:
        raise node.error(f"more than the limit of {MAX_UPLINKS:,} links between switches")
    each = len(supers) // planes
    core_mbps = each * keys["super_spine_link"].parsed(parse_mbps) if three_tier else 0.0
    topology = Topology(
        vm_host=np.empty(0, np.int32),
        vm_tenant=np.empty(0, np.int32),
        vm_min=np.empty(0),
        vm_max=np.empty(0),
        host_leaf=np.array(list(host_leaf.values()), np.int32),
        host_mbps=np.full(len(host_leaf), keys["host_link"].parsed(parse_mbps)),
        leaf_pod=np.array(list(leaf_pod.values()), np.int32),
        uplink_mbps=np.full((len(leaf_pod), planes), keys["spine_link"].parsed(parse_mbps)),
        core_mbps=np.full((len(spines), planes), core_mbps),
    )
    fabric = Fabric(
        topology,
        vms=(),
        hosts=tuple(host_leaf),
        leaves=tuple(leaf_pod),
        spines=tuple(spines),
        tenants=(),
        queues=_queues(keys["queues"]) if "queues" in keys else Queues(),
        super_spines=tuple(supers[k * each : (k + 1) * each] for k in range(planes) if supers),
        mtu=keys["mtu"].integer(*MTUS) if "mtu" in keys else DEFAULT_MTU,
        link_delay_ms=_link_delay_ms(keys["link_delay"]) if "link_delay" in keys else 0.0,
    )
    if "links" in keys:
        fabric = replace(fabric, topology=fabric.topology_with(_links(fabric, keys["links"])))
    return fabric


def _link_delay_ms(node: Node) -> float:
    delay_ms = 1e3 * node.parsed(parse_seconds)
    if delay_ms > MAX_LINK_DELAY_MS:
        raise node.error(f"must be at most {MAX_LINK_DELAY_MS}ms")
    return delay_ms


def _links(fabric: Fabric, node: Node) -> dict[Link, float]:
    rates: dict[Link, float] = {}
    for leaf, peers in node.entries().items():
        if leaf not in fabric.leaves:
            raise peers.error(unknown("leaf", leaf, fabric.leaves))
        for peer, rate in peers.entries().items():
            link = (peer, leaf) if peer in fabric.host_index else (leaf, peer)
            if link not in fabric.links:
                raise rate.error(f"no link joins {leaf!r} and {peer!r}")
            rates[link] = 0.0 if rate.text() == "down" else rate.parsed(parse_mbps)
    return rates


def _queues(node: Node) -> Queues:
    sizes = {"buffer_packets": (1, 10**6), "burst_bytes": (0, 10**8), "framing_bytes": (0, 256)}
    keys = node.fields((), ("scheduler", "classes", "weights", "drop_precedence", *sizes))
    scheduler = "fifo"
    if "scheduler" in keys:
        scheduler = keys["scheduler"].choice(("fifo", "priority", "weighted"), "scheduler")
    needs = {"fifo": (), "priority": ("classes",), "weighted": ("weights",)}[scheduler]
    node.fields(needs, ("scheduler", "drop_precedence", *sizes))
    weights: tuple[float, ...] = (1.0,)
    if "classes" in keys:
        weights *= keys["classes"].integer(1, MAX_CLASSES)
    if "weights" in keys:
        weights = tuple(float(item.integer(1, 100)) for item in keys["weights"].items())
        if not 1 <= len(weights) <= MAX_CLASSES:
            raise keys["weights"].error(f"needs 1 to {MAX_CLASSES} weights, one for each class")
    given = {key: keys[key].integer(*bounds) for key, bounds in sizes.items() if key in keys}
    return Queues(
        cast(Literal["fifo", "priority", "weighted"], scheduler),
        weights,
        drop_precedence=keys["drop_precedence"].flag() if "drop_precedence" in keys else None,
        **given,
    )


def _hose(keys: dict[str, Node], least: float, most: float) -> tuple[float, float]:
    """A minimum and a maximum, which default to `least` and `most`."""
    least = keys["min"].parsed(partial(parse_mbps, zero_allowed=True)) if "min" in keys else least
    most = keys["max"].parsed(parse_mbps) if "max" in keys else most
    if least > most:
        place = keys.get("min") or keys["max"]
        raise place.error(f"min {format_rate(least)} is above max {format_rate(most)}")
    return least, most


def _with_tenants(network: Fabric, node: Node) -> tuple[Fabric, dict[str, Node]]:
    optional = "min", "max", "vni", "class", "delay_objective", "gateway"
    tenants = {name: tenant.fields(("vms",), optional) for name, tenant in node.entries().items()}
    vms: dict[str, Node] = {}
    hosts, owners, hoses = [], [], []
    for owner, (name, keys) in enumerate(tenants.items()):
        _claim(name, node.entries()[name], {}, "a tenant")
        hose = _hose(keys, 0.0, np.inf)
        for vm, place in keys["vms"].entries().items():
            _claim(vm, place, vms, "a VM")
            own = {"host": place}
            if isinstance(place.value, dict):
                own = place.fields(("host",), ("min", "max", *wiring_file.VM_KEYS))
            hosts.append(network.host_index[own["host"].choice(network.host_index, "host")])
            owners.append(owner)
            hoses.append(_hose(own, *hose))
    least, most = np.array(hoses).reshape(-1, 2).T.copy()
    topology = replace(
        network.topology,
        vm_host=np.array(hosts, np.int32),
        vm_tenant=np.array(owners, np.int32),
        vm_min=least,
        vm_max=most,
    ).with_finite_maximums()
    settings = _tenant_settings(tenants, network.queues)
    return replace(network, topology=topology, vms=tuple(vms), tenants=settings), vms


def _tenant_settings(tenants: dict[str, dict[str, Node]], queues: Queues) -> tuple[Tenant, ...]:
    stated = wiring_file.Distinct("VNI")
    given = {
        name: stated.add(keys["vni"].integer(1, MAX_VNI), keys["vni"])
        for name, keys in tenants.items()
        if "vni" in keys
    }
    vni, last_class = numbered(tenants, given, MAX_VNI), len(queues.weights) - 1
    settings = []
    for name, keys in tenants.items():
        traffic_class = keys["class"].integer(0, MAX_CLASSES) if "class" in keys else last_class
        if traffic_class > last_class:
            raise keys["class"].error(f"fabric.queues has no class above {last_class}")
        objective_ms = None
        if "delay_objective" in keys:
            objective_ms = 1e3 * keys["delay_objective"].parsed(parse_seconds)
            if not objective_ms:
                raise keys["delay_objective"].error("must be above zero")
        gateway = None
        if "gateway" in keys:
            gateway = keys["gateway"].choice(keys["vms"].entries(), "VM of this tenant")
        tenant = Tenant(name, vni[name], traffic_class, objective_ms, name in given, gateway)
        settings.append(tenant)
    return tuple(settings)
