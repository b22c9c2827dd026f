"""Guards the numbers of a running fabric, for the rare names that hash to the same one."""

from fairhose.errors import InputError
from fairhose.fabric.model import Fabric
from fairhose.fabric.wiring import TUNNEL


def refuse_renumbering(old: Fabric, new: Fabric, source: str) -> None:
    """Raises unless every number that both fabrics derive from a name is the same in both."""
    before = _derived(old)
    for (key, owner, *place), value in _derived(new).items():
        if (was := before.get((key, owner, *place), value)) != value:
            raise InputError(
                f"{source}: {owner} would be renumbered from {was} to {value}, because another "
                f"name claims the same number; give it `{key}: {was}`"
            )


def _derived(fabric: Fabric) -> dict[tuple[str, ...], object]:
    """By the key that would state the number, its owner, and what else it depends on."""
    t, wiring, given = fabric.topology, fabric.wiring, fabric.given
    numbers: dict[tuple[str, ...], object] = {
        ("vni", f"the tenant {tenant.name}"): tenant.vni
        for tenant in fabric.tenants
        if not tenant.vni_stated
    }
    for vm, (name, wired) in enumerate(zip(fabric.vms, wiring.vms, strict=True)):
        if "address" not in given.vms.get(name, {}):
            numbers["address", f"the VM {name}", fabric.tenant_of(vm).name] = wired.address.ip
        if "port" not in given.vms.get(name, {}):
            numbers["port", f"the VM {name}", fabric.hosts[t.vm_host[vm]]] = wired.port
    for name, ports in wiring.ports.items():
        stated, owner = given.switches.get(name, {}), f"switches.{name}"
        if "dpid" not in stated:
            numbers["dpid", owner] = wiring.dpid[name]
        unstated = [peer for peer in ports if peer not in stated.get("ports", {})]
        if name not in fabric.host_index:
            numbers |= {(peer, f"{owner}.ports"): ports[peer] for peer in unstated}
            continue
        if "address" not in stated:
            numbers["address", owner] = wiring.underlay[name]
        if TUNNEL in unstated:
            numbers["tunnel_port", owner] = ports[TUNNEL]
    return numbers
