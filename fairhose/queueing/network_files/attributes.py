"""Values in a user's file: numbers, choices, and rates, delays and lengths with their units."""

import difflib
import math
import re
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from fairhose.errors import InputError, errors_at

Attributes = Mapping[str, Any]
_Choice = TypeVar("_Choice", bound=IntEnum)

PREFIXES = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}

_QUALIFIER = r"(?:(?:link|edge|max|min|avg|mean|prop|propagation|one_?way)_?)?"
_WITH_UNIT = re.compile(r"([+-]?[\d.]+(?:[eE][+-]?\d+)?) ?([^\d.]{1,16})")
# The Topology Zoo's and TopoHub's names, whose units those collections define.
_IMPLIED_UNIT = {"LinkSpeedRaw": "bps", "dist": "km"}


class Stated(NamedTuple):
    name: str
    value: float


@dataclass(frozen=True, eq=False)
class Quantity:
    """Something that a link may state under many names, such as `delay_ms` or `latency "5ms"`."""

    usual_name: str
    words: str  # alternatives of a regular expression
    units: Mapping[str, float]
    least: float = 0

    def read(self, attributes: Attributes, graph: Attributes, unread: set[str]) -> Stated | None:
        """Without a value of known unit, adds the names that had another to `unread`."""
        names = [name for name in attributes if self.unit_in(name) is not None]
        names.sort(key=lambda name: (name != self.usual_name, name not in _IMPLIED_UNIT))
        for name in names:
            value = attributes[name]
            written = _WITH_UNIT.fullmatch(str(value).strip())
            if written and (scale := self.scale(written[2])):
                return Stated(name, number(name, written[1], self.least) * scale)
            units = self.unit_in(name), _declared(name, attributes, graph), _IMPLIED_UNIT.get(name)
            if scale := next(filter(None, map(self.scale, units)), None):
                return Stated(name, number(name, value, self.least) * scale)
        unread.update(names)
        return None

    def unit_in(self, name: str) -> str | None:
        """What follows this quantity's word in a name. None if the name is of something else."""
        return _after(self.words, name)

    def scale(self, unit: str | None) -> float | None:
        """None for an unknown unit, and for bytes, as in MB/s."""
        if not unit or re.search(r"B_?(ps|/?s|yte|$)", unit):
            return None
        return self.units.get(re.sub(r"[\s_/]", "", unit).lower())


RATE = Quantity(
    "rate_mbps",
    "(?:bit_?|data_?)?rate|bandwidth|bw|capacity|speed",
    {
        prefix + unit: scale
        for prefix, scale in PREFIXES.items()
        for unit in ("bps", "bs", "bit", "bits", "bitps", "")
        if prefix + unit
    },
    least=1e-9,
)
DELAY = Quantity(
    "propagation_ms",
    "delay|latency|propagation",
    {
        prefix + unit: scale
        for prefix, scale in {"": 1.0, "m": 1e-3, "u": 1e-6, "µ": 1e-6, "n": 1e-9}.items()
        for unit in ("s", "sec")
    },
)
ROUND_TRIP = Quantity("rtt_ms", "rtt", DELAY.units)
LENGTH = Quantity(
    "dist", "distance|dist|length", {"km": 1.0, "m": 1e-3, "mi": 1.609344, "miles": 1.609344}
)


@lru_cache(maxsize=1024)
def _after(words: str, name: str) -> str | None:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name[:64]).strip("_")
    found = re.fullmatch(rf"{_QUALIFIER}(?:{words})(?:_(.*))?", spaced, re.IGNORECASE)
    return None if not found or spaced.lower().endswith(("unit", "units")) else found[1] or ""


def _declared(name: str, *holders: Attributes) -> str:
    """The unit that another attribute gives, as `LinkSpeedUnits` does for `LinkSpeed`."""
    keys = [name + ending for ending in ("_unit", "_units", "Unit", "Units")]
    return next((str(holder[key]) for holder in holders for key in keys if key in holder), "")


def unknown_unit(names: Iterable[str], example: str) -> str:
    listed = [name[:64] for name in sorted(names)[:8]]
    return (
        f"the unit of {' and '.join(map(repr, listed))} is unknown; put it in the name, as in "
        f"{example}, or give it in an attribute {listed[0]}_unit of the graph"
    )


def number(name: str, value: object, least: float = 0) -> float:
    try:
        amount = float(str(value))
    except ValueError:
        raise InputError(f"{name} {str(value)[:64]!r} is not a number") from None
    if not least <= amount < math.inf:
        raise InputError(f"{name} is {amount:g}; it must be finite and at least {least:g}")
    return amount


def choice(kinds: type[_Choice], what: str, name: str) -> _Choice:
    key = re.sub(r"[\s/-]+", "_", name.strip()).upper()
    if key not in kinds.__members__:
        options = ", ".join(kinds.__members__).lower()
        raise InputError(f"unknown {what} {name[:64]!r}; expected one of {options}")
    return kinds[key]


def misspelt(name: str, known: Iterable[str]) -> str | None:
    """Other tools add names of their own, so only a near miss of ours is an error."""
    close = difflib.get_close_matches(name.lower()[:64], known, 1, 0.8)
    return f"unknown name {name[:64]!r}; did you mean {close[0]!r}?" if close else None


def about_link(tail: str, head: str) -> AbstractContextManager[None]:
    return errors_at(f"link {tail[:64]!r} to {head[:64]!r}")
