"""Name lookup in the lab: a VM knows the VMs of its own tenant, and waits for no name server."""

import socket
from collections import Counter
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from fairhose.fabric.model import Fabric
from fairhose.proto.addresses import RUN_DIR
from fairhose.simulator.lab.programs import run


def use_local_names() -> None:
    """For the whole lab. No name server is in reach, and one on loopback refuses at once."""
    for name, text in (("hosts", _own_names(())), ("resolv.conf", "nameserver 127.0.0.1\n")):
        if Path("/etc", name).exists():
            (RUN_DIR / name).write_text(text)
            run(["mount", "--bind", RUN_DIR / name, f"/etc/{name}"])


def write_hosts(namespace: str, text: str) -> None:
    """In place, so that programs which already run in the VM see the change."""
    path = _hosts_path(namespace)
    if not path.exists() or path.read_text("utf-8") != text:
        path.write_text(text, "utf-8")


def with_hosts_of(namespace: str) -> list[str]:
    """Goes after `ip netns exec`, which gives the command a mount namespace of its own."""
    return ["sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', str(_hosts_path(namespace))]


def hosts_text(fabric: Fabric, tenant: int) -> str:
    """Lookups ignore case, so a spelling that fits two VMs is left out for both."""
    vms = [vm for vm, owner in enumerate(fabric.topology.vm_tenant) if owner == tenant]
    spellings = {vm: _spellings(fabric.vms[vm]) for vm in vms}
    claims = Counter(name for each in spellings.values() for name in {*map(str.lower, each)})
    claims["localhost"] += 1
    lines = []
    for vm, names in spellings.items():
        if distinct := [name for name in names if claims[name.lower()] == 1]:
            lines.append(f"{fabric.wiring.vms[vm].address.ip} {' '.join(distinct)}\n")
    return "".join(lines) + _own_names(claims)


def _own_names(taken: Container[str]) -> str:
    """Many servers look up the name of their machine before they listen."""
    machine = socket.gethostname()
    return f"127.0.0.1 localhost {'' if machine.lower() in taken else machine}\n"


def _spellings(name: str) -> list[str]:
    """The name, and the ASCII forms that programs look up for it. A hosts file has no quoting."""
    if name.split() != [name] or "#" in name:
        return []
    labels = (
        label if label.isascii() else "xn--" + label.lower().encode("punycode").decode()
        for label in name.split(".")
    )
    forms = [name, ".".join(labels)]
    with suppress(UnicodeError):  # Python's older rules, which turn ß into ss
        forms.append(name.encode("idna").decode())
    return list(dict.fromkeys(forms))


def _hosts_path(namespace: str) -> Path:
    return RUN_DIR / f"hosts.{namespace}"
