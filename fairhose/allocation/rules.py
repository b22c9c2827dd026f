"""How links move their prices.

A link reads its signals, which have no unit, and a rule turns them into three gains:

    price += unit * (gain[0] * pressure + gain[1] * last pressure) + gain[2] * last move

Load is not smooth in price, since pairs stop at floors and ceilings, and Newton steps can cycle
around such a kink. So a link that overshoots gets a bound on its step, which doubles while it
does not.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fairhose.allocation.answer import Objective
from fairhose.allocation.kernels import kernel
from fairhose.allocation.objectives import TINY, Response, Utility
from fairhose.fabric.topology import Floats

Table = NDArray[np.float32]  # [rows, links]

# The rows of the signals.
PRESSURE = 0  # -1 to 1: overload / (elastic load + |overload|)
LAST_PRESSURE = 1
AGREEMENT = 2  # -1 to 1: whether the two pressures are alike or opposed
GROWTH = 3  # -1 to 1: whether the pressure has shrunk or grown
URGENCY = 4  # 0 to 1: the pressure's size, spread out near 0
MOVE = 5  # -1 to 1: the last move, in units
ALIGNMENT = 6  # -1 to 1: whether the last move and the pressure are alike or opposed
SHARE = 7
ELASTICITY = 8  # 0 to 1: elastic load against capacity
LEVEL = 9  # 0 to 1: the price against the link's scale
FIT = 10  # 0 to 1: spare capacity against offered load
SPARSITY = 11  # 0 to 1: high where few pairs cross
WARM = 12  # 1 if the prices came from the last interval
SIGNALS, GAINS = 13, 3

MOST_FALL, MOST_RISE = 0.9, 8.0  # of a price in one round, in units
STEP_BOUND_GROWTH = 2.0
STEP_BOUND_GIVE = 1e-3  # the bound always allows this much of the wanted move
OPPOSED, LEAST_TRUST = -0.7, 1e-6  # an agreement below the first costs a link trust
QUIET = 1e-12  # squared pressures below this are rounding


class Rule(Protocol):
    @property
    def name(self) -> str: ...

    def start(self, objective: Objective, links: int) -> Callable[[Table], Table]:
        """A function from one round's signals to its gains. It may keep state for each link."""


class _Links(NamedTuple):
    prices: Floats
    move: Floats
    excess: Floats  # the last round's load over the spare capacity
    step_bound: Floats  # the largest move allowed


class Pricing:
    """The links' side of the price rounds. `earlier` holds the last interval's prices, if any."""

    def __init__(
        self, utility: Utility, rule: Rule, objective: Objective, earlier: Floats | None
    ) -> None:
        prices = utility.opening_prices if earlier is None else earlier
        self._utility, self._gains = utility, rule.start(objective, len(prices))
        self._signals = opening_signals(utility, warm=earlier is not None)
        self._slacks = step_bound_slacks(utility.step_bound)
        move, excess = np.zeros((2, len(prices)))
        self._links = _Links(prices.copy(), move, excess, np.full(len(prices), np.inf))
        self.prices = self._links.prices

    def advance(self, response: Response) -> None:
        """Moves `prices`, in place."""
        residual, signals = self._utility.residual, self._signals
        _observe(
            self._links, signals, response, residual.spare, residual.capacity, self._utility.scale
        )
        _step(self._links, response.unit, signals, self._gains(signals), next(self._slacks))


def step_bound_slacks(final: float) -> Iterator[float]:
    """How much of its last move a link may take back after it overshot. Early rounds are free."""
    return (final + 4 * 0.82**number for number in itertools.count(1))


def opening_signals(utility: Utility, warm: bool) -> Table:
    residual = utility.residual
    signals = np.zeros((SIGNALS, len(residual.spare)), np.float32)
    signals[FIT] = residual.spare / residual.offered
    signals[SPARSITY] = (1 + residual.link_pairs) ** -0.25
    signals[WARM] = warm
    return signals


class Constants(NamedTuple):
    """A damped Newton step with momentum. A link that oscillates trusts its steps less."""

    base: float
    per_share: float
    per_pressure: float
    damping: float
    momentum: float
    braking: float  # the momentum while the pressure opposes it
    shrink: float
    regrow: float


@dataclass(frozen=True)
class FixedRule:
    constants: dict[Objective, Constants]
    name: str = "prices"

    def start(self, objective: Objective, links: int) -> Callable[[Table], Table]:
        trust = np.ones(links)
        return lambda signals: fixed_gains(signals, trust, self.constants[objective])


FIXED_RULE = FixedRule(
    {
        "fair": Constants(0.27, 1.37, 0.54, -0.08, 0.39, -0.12, 0.63, 1.17),
        "throughput": Constants(0.05, 1.28, 0.14, 0.7, 0.18, 0.1, 0.77, 1.24),
    }
)


@kernel
def fixed_gains(signals: Table, trust: Floats, constants: Constants) -> Table:
    """It updates each link's `trust` in place."""
    gains = np.empty((GAINS, len(trust)), np.float32)
    for link in range(len(trust)):
        factor = constants.shrink if signals[AGREEMENT, link] < OPPOSED else constants.regrow
        trust[link] = min(max(trust[link] * factor, LEAST_TRUST), 1.0)
        gain = trust[link] * (constants.base + constants.per_share * signals[SHARE, link])
        gains[0, link] = gain * (1 + constants.per_pressure * signals[PRESSURE, link])
        gains[1, link] = -gain * constants.damping
        aligned = signals[ALIGNMENT, link] > 0
        gains[2, link] = constants.momentum if aligned else constants.braking
    return gains


@kernel
def _observe(
    links: _Links,
    signals: Table,
    response: Response,
    spare: Floats,
    capacity: Floats,
    scale: Floats,
) -> None:
    load, elastic, unit, share = response
    prices, move, last_excess, _ = links
    for link in range(len(spare)):
        excess, give = load[link] - spare[link], elastic[link] + 1e-6 * capacity[link]
        now = excess / (give + abs(excess))
        last = last_excess[link] / (give + abs(last_excess[link]))
        last_excess[link] = excess
        moved = move[link] / (unit[link] + abs(move[link]) + TINY)
        signals[PRESSURE, link], signals[LAST_PRESSURE, link] = now, last
        signals[AGREEMENT, link] = 2 * now * last / (now * now + last * last + QUIET)
        signals[GROWTH, link] = (now * now - last * last) / (now * now + last * last + QUIET)
        signals[URGENCY, link] = abs(now) / (abs(now) + 0.03)
        signals[MOVE, link] = moved
        signals[ALIGNMENT, link] = 2 * now * moved / (now * now + moved * moved + QUIET)
        signals[SHARE, link] = share[link]
        signals[ELASTICITY, link] = elastic[link] / (elastic[link] + capacity[link])
        signals[LEVEL, link] = prices[link] / (prices[link] + scale[link])


@kernel
def _step(links: _Links, unit: Floats, signals: Table, gains: Table, slack: float) -> None:
    """Prices stay finite and never negative, and do not move where a gain is not a number."""
    prices, move, _, step_bound = links
    for link in range(len(prices)):
        now, last = signals[PRESSURE, link], signals[LAST_PRESSURE, link]
        change = unit[link] * (gains[0, link] * now + gains[1, link] * last)
        change += gains[2, link] * move[link]
        change = change if np.isfinite(change) else 0.0
        overshot = (now * last < 0) & (move[link] != 0)
        length = slack * abs(move[link]) if overshot else STEP_BOUND_GROWTH * step_bound[link]
        length = min(max(length, STEP_BOUND_GIVE * abs(change)), MOST_RISE * unit[link])
        change = min(max(change, -length, -MOST_FALL * unit[link]), length)
        moved = min(max(prices[link] + change, 0.0), 1e50)
        move[link], prices[link], step_bound[link] = moved - prices[link], moved, length
