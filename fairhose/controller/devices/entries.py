"""OpenFlow entries as plain data, and what the controller asks of a switch.

fairhose owns the flows whose cookie starts with OWNER, and the meters and groups whose ids lie in
its ranges. It reads, changes and deletes no others.
"""

import hashlib
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

OWNER = 0xFA1B << 48
OWNER_MASK = 0xFFFF << 48
LEARNED_COOKIE = 0xFA1C << 48  # of the flows that a switch adds and expires by itself
METER_IDS = range(10_000, 65_536)
GROUP_IDS = range(0xFA1B0000, 0xFA1C0000)

# ("output", port), ("group", id), ("set", field, value), ("resubmit", table), ("controller",),
# ("push", field) and ("pop", field) for a MAC, or ("learn", table): for a second, add a flow
# without actions for this port and destination.
Action = tuple[Any, ...]


class FlowEntry(NamedTuple):
    table: int
    priority: int
    match: tuple[tuple[str, Any], ...]
    apply: tuple[Action, ...] = ()
    meter: int | None = None
    metadata: int | None = None
    goto: int | None = None
    cookie: int = 0

    @property
    def slot(self) -> tuple:
        """A flow replaces the one that has the same slot."""
        return self[:3]

    def __str__(self) -> str:
        match = ",".join(f"{field}={value}" for field, value in self.match)
        steps = [":".join(map(str, action)) for action in self.apply]
        steps += [f"{k}:{v}" for k in ("meter", "metadata", "goto") if (v := getattr(self, k))]
        return f"flow table={self.table} priority={self.priority} {match} -> {','.join(steps)}"


def flow(table: int, priority: int, match: dict[str, Any], **instructions: Any) -> FlowEntry:
    """A flow whose cookie is a hash of the rest, so that equal cookies mean equal flows."""
    plain = FlowEntry(table, priority, tuple(sorted(match.items())), **instructions)
    digest = hashlib.blake2b(repr(tuple(plain)).encode(), digest_size=6).digest()
    return plain._replace(cookie=OWNER | int.from_bytes(digest))


class Group(NamedTuple):
    id: int
    kind: Literal["failover", "select", "all"]
    ports: tuple[int, ...] = ()  # a bucket for each
    action: Action | None = None  # of one more bucket: a group or a resubmit


class Meter(NamedTuple):
    id: int
    kbps: int = 0
    burst_kbit: int = 0


class MeterRates(NamedTuple):
    """Many meters of one switch, as columns. They are one change, and only ever modified."""

    ids: list[int]
    kbps: list[int]
    burst_kbit: list[int]

    def __str__(self) -> str:
        return f"{len(self.ids)} meters, the first {Meter(*(column[0] for column in self))}"


class EntryChange(NamedTuple):
    verb: Literal["add", "modify", "delete"]
    entry: FlowEntry | Group | Meter | MeterRates

    def __str__(self) -> str:
        return f"{self.verb} {self.entry}"


@dataclass(frozen=True)
class Program:
    """All that a switch should hold, apart from the limits."""

    flows: dict[int, FlowEntry]  # by cookie
    groups: tuple[Group, ...] = ()

    @classmethod
    def of(cls, flows: Sequence[FlowEntry], groups: Sequence[Group] = ()) -> "Program":
        return cls({each.cookie: each for each in flows}, tuple(groups))


@dataclass(frozen=True)
class Dump:
    """The entries of ours that a switch holds. Of a flow's actions, only a group is read back."""

    flows: list[FlowEntry]
    groups: list[Group]
    meters: list[Meter]
    ports_up: set[int]


@dataclass(frozen=True, eq=False)
class MeterCounters:
    clock_s: float
    # Rows of: id, offered bytes, offered packets, dropped bytes, dropped packets
    rows: NDArray[np.uint64]


class Switch(Protocol):
    """One connection. No method blocks; a lost connection fails or abandons its futures."""

    def dump(self) -> Future[Dump]: ...

    def meter_counters(self) -> Future[MeterCounters]: ...

    def apply(self, changes: Sequence[EntryChange]) -> Future[list[str]]:
        """Applies changes in order, and answers with a line for each that was refused."""
