"""The tables of all hosts, one after another, so that one NumPy call serves them all."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairhose.fabric.keys import find, take
from fairhose.fabric.topology import Flags, Floats
from fairhose.proto.agent import HostLimits, Ids


@dataclass(frozen=True, eq=False)
class RowMatch:
    """Where the rows of one table stand in another."""

    row: NDArray[np.intp] | None  # None if the two have the same rows, as in most intervals
    found: Flags

    def take(self, column: NDArray, default: object) -> NDArray:
        """The other table's column in the rows of the first. It may be `column` itself."""
        return column if self.row is None else take(column, self.row, self.found, default)


@dataclass(frozen=True, eq=False)
class HostRows:
    ids: Ids  # sorted within each host
    starts: NDArray[np.intp]  # [hosts + 1]: each host's first row

    @classmethod
    def of(cls, tables: Sequence[Ids]) -> "HostRows":
        return cls(np.concatenate(tables), np.cumsum([0, *map(len, tables)]))

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def host(self) -> NDArray[np.intp]:
        return self.spread(np.arange(len(self.starts) - 1))

    def equals(self, other: "HostRows") -> bool:
        return self is other or (
            np.array_equal(self.starts, other.starts) and np.array_equal(self.ids, other.ids)
        )

    def find(self, other: "HostRows") -> RowMatch:
        """Where each row of `other` stands in this table. Only this one must be sorted."""
        if self.equals(other):
            return RowMatch(None, np.ones(len(self), bool))
        row, found = np.zeros(len(other), np.intp), np.zeros(len(other), bool)
        for own, theirs in zip(self._slices, other._slices, strict=True):
            if own.start < own.stop and theirs.start < theirs.stop:
                at, found[theirs] = find(self.ids[own], other.ids[theirs])
                row[theirs] = own.start + at
        return RowMatch(row, found)

    def subset(self, rows: NDArray[np.intp]) -> "HostRows":
        """`rows` must ascend."""
        return HostRows(self.ids[rows], rows.searchsorted(self.starts))

    def spread(self, by_host: Any) -> NDArray:
        """Each host's value, in all of its rows."""
        return np.repeat(by_host, np.diff(self.starts))

    def hosts_with(self, chosen: Flags) -> Flags:
        return np.diff(np.flatnonzero(chosen).searchsorted(self.starts)) > 0

    def split(self, column: NDArray) -> list[NDArray]:
        return [column[rows] for rows in self._slices]

    def rows_of(self, host: int) -> slice:
        return self._slices[host]

    @cached_property
    def _slices(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(self.starts.tolist())]


def stacked(tables: Iterable[object], column: str) -> NDArray:
    return np.concatenate([getattr(table, column) for table in tables])


@dataclass(frozen=True, eq=False)
class AllLimits:
    """The `HostLimits` of every host."""

    rows: HostRows
    mbps: Floats
    grant_mbps: Floats

    @staticmethod
    def of(hosts: Iterable[HostLimits]) -> "AllLimits":
        return _stacked_limits(tuple(hosts))

    def subset(self, rows: NDArray[np.intp]) -> "AllLimits":
        return AllLimits(self.rows.subset(rows), self.mbps[rows], self.grant_mbps[rows])

    def of_host(self, host: int) -> HostLimits:
        own = self.rows.rows_of(host)
        return HostLimits(self.rows.ids[own], self.mbps[own], self.grant_mbps[own])

    def by_host(self) -> list[HostLimits]:
        return [self.of_host(host) for host in range(len(self.rows.starts) - 1)]


@lru_cache(maxsize=1)  # measuring, the handover and the changes all start from the same limits
def _stacked_limits(hosts: tuple[HostLimits, ...]) -> AllLimits:
    rows = HostRows.of([each.ids for each in hosts])
    return AllLimits(rows, stacked(hosts, "mbps"), stacked(hosts, "grant_mbps"))
