"""The actions that send one copy of a broadcast to each of a tenant's other hosts.

A datapath flow holds only so many actions: 32 kB in Linux, and 64 kB in Open vSwitch's own
datapath, which are full at under 800 tunnels. So a large tenant's hosts are cut into parts, and
each part is a flow that a copy of the packet reaches by recirculation:

    the tenant's flow   for each part, puts its number in the metadata and calls _COPY
    _COPY               a group of type `all`, so that the tenant's flow goes on afterwards
    _RECIRCULATE        a select group, for whose hash the packet passes the datapath again
    the part's flow     sends to that part's hosts

These two groups serve all tenants. Groups of their own would need ids, and an id that passed from
one tenant to another could deliver across them meanwhile.
"""

from collections.abc import Iterator, Sequence
from ipaddress import IPv4Address

from fairhose.controller.devices.entries import GROUP_IDS, Action, FlowEntry, Group, flow

MOST_TUNNELS = 256  # in one flow

_COPY, _RECIRCULATE = GROUP_IDS[-1], GROUP_IDS[-2]
_PART_SHIFT = 25  # in the metadata, above the VNI and the bit for a known receiver
_PRIORITY = 30_005


def groups(table: int) -> list[Group]:
    """What a switch needs if it has flows of parts in `table`. A group follows those it calls."""
    return [
        Group(_RECIRCULATE, "select", action=("resubmit", table)),
        Group(_COPY, "all", action=("group", _RECIRCULATE)),
    ]


class Replication:
    """Of one tenant, on the hosts that have their tunnel at one port."""

    def __init__(self, table: int, vni: int, tunnel: int, hosts: Sequence[IPv4Address]) -> None:
        self._table, self._vni, self._tunnel = table, vni, tunnel
        self._parts = {
            vni | number << _PART_SHIFT: [str(host) for host in sorted(part)]
            for number, part in _parts(hosts)
        }
        # The flows of all senders share these, which would otherwise fill the memory.
        self._to_host = {str(host): ("set", "tun_ipv4_dst", str(host)) for host in hosts}
        self._shared: dict[int, FlowEntry] = {}  # by metadata: those of parts without the sender

    def from_host(self, own: IPv4Address) -> tuple[tuple[Action, ...], list[FlowEntry]]:
        """The last actions of the tenant's flow on this host, and the flows that they call."""
        sender = str(own)
        if len(self._parts) == 1:
            [hosts] = self._parts.values()
            return self._send(hosts, sender), []
        actions: list[Action] = []
        flows = []
        for metadata, hosts in self._parts.items():
            actions += ("set", "metadata", metadata), ("group", _COPY)
            if sender in hosts:
                flows.append(self._flow(metadata, sender))
            else:
                if metadata not in self._shared:
                    self._shared[metadata] = self._flow(metadata, sender)
                flows.append(self._shared[metadata])
        return tuple(actions), flows

    def _flow(self, metadata: int, sender: str) -> FlowEntry:
        send = self._send(self._parts[metadata], sender)
        return flow(self._table, _PRIORITY, {"metadata": metadata}, apply=send)

    def _send(self, hosts: list[str], sender: str) -> tuple[Action, ...]:
        actions: list[Action] = [("set", "tunnel_id", self._vni)]
        output = "output", self._tunnel
        for host in hosts:
            if host != sender:
                actions += self._to_host[host], output
        return tuple(actions)


def _parts(hosts: Sequence[IPv4Address], bits: int = 0) -> Iterator[tuple[int, list[IPv4Address]]]:
    """Hosts whose addresses end in the same bits. A part's number is a 1, and then those bits.

    A host that joins or leaves thus changes one flow, or replaces parts by ones with new numbers.
    No host passes between two flows that are in use, where it could be missed or served twice.
    """
    if len(hosts) > MOST_TUNNELS:
        for bit in (0, 1):
            yield from _parts([host for host in hosts if int(host) >> bits & 1 == bit], bits + 1)
    elif hosts:
        yield 1 << bits | int(hosts[0]) % (1 << bits), list(hosts)
