"""Which links are down, by what their two ends say."""

from collections.abc import Mapping, Set

from fairhose.controller.devices.mirror import Mirror
from fairhose.fabric.model import Fabric, Link


def reported_down(fabric: Fabric, mirrors: Mapping[str, Mirror]) -> set[Link]:
    """A link is down if either end says so. An end that has never been read says nothing.

    A switch that is out of touch goes on forwarding, so that alone fails none of its links. What
    it said last counts only where the other end cannot be asked either.
    """
    ports, down = fabric.wiring.ports, set()
    for link in fabric.links:
        reports = [
            (mirror.in_touch, ports[end][peer] in mirror.ports_up)
            for end, peer in (link, link[::-1])
            if (mirror := mirrors.get(end)) and mirror.ports_up is not None and peer in ports[end]
        ]
        current = [up for in_touch, up in reports if in_touch]
        if not all(current or (up for _, up in reports)):
            down.add(link)
    return down


def held_down(
    fabric: Fabric, mirrors: Mapping[str, Mirror], was_down: Set[Link], down: Set[Link]
) -> set[Link]:
    """The links that are back, but lead up to a switch that is not known to hold its flows.

    A spine that has restarted has its carrier and answers BFD before it can forward. Only a switch
    with no other way up tries such a link at once.
    """
    back = (was_down - down) & fabric.links.keys()
    doubtful = {link for link in back if (upper := mirrors.get(link[1])) and upper.fault}
    if not doubtful:
        return set()
    with_uplink = {lower for lower, _ in fabric.links.keys() - down - doubtful}
    return {link for link in doubtful if link[0] in with_uplink}
