"""One network with named nodes, its traffic, and perhaps what was measured on it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fairhose.errors import InputError
from fairhose.queueing.network import Floats, Flows, Ints, Network


@dataclass(frozen=True, eq=False)
class Observed:
    """Labels for F flows. Delays are nan where no packet arrived."""

    delay_s: Floats
    loss: Floats
    duration_s: float


@dataclass(frozen=True, eq=False)
class Sample:
    """Every flow of a sample crosses at least one link."""

    place: str  # how a message names it
    nodes: Sequence[str]
    link_ends: Ints  # [L, 2] from and to, as positions in `nodes`
    network: Network
    flows: Flows
    delay_cap_s: float = np.inf
    observed: Observed | None = None
    notes: Sequence[str] = ()  # what its reader assumed, for the user to see

    @property
    def src(self) -> Ints:
        return self.link_ends[self.flows.path_links[self.flows.path_start[:-1]], 0]

    @property
    def dst(self) -> Ints:
        return self.link_ends[self.flows.path_links[self.flows.path_start[1:] - 1], 1]

    def named(self, sentence: str) -> str:
        """Replaces "link 3" and "flow 5" in a sentence by the names of their ends."""

        def ends(match: re.Match[str]) -> str:
            kind, index = match[1], int(match[2])
            u, v = self.link_ends[index] if kind == "link" else (self.src[index], self.dst[index])
            return f"{kind} {self.nodes[u]}>{self.nodes[v]}"

        return re.sub(r"\b(link|flow) (\d+)\b", ends, sentence)


def links_along(route: Sequence[str], link_between: dict[tuple[str, str], int]) -> list[int]:
    """The links of a route that is given as its nodes."""
    seen = set()
    for node in route:
        if node in seen:
            raise InputError(f"routing loop: the route comes back to node {node}")
        seen.add(node)
    try:
        return [link_between[step] for step in pairwise(route)]
    except KeyError as error:
        tail, head = (name[:64] for name in error.args[0])
        raise InputError(f"the route goes from {tail} to {head}, where there is no link") from None
