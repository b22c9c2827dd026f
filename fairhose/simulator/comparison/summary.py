"""The figures by which runs of one scenario are compared."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fairhose.fabric.topology import Floats
from fairhose.formats.numbers import figure, percent
from fairhose.simulator.record import Record
from fairhose.simulator.scenario.model import Scenario

HEADS = (
    "regime",
    "VMs\nshort",
    "Mbit/s",
    "of\noracle",
    "fairness",
    "top\nlink",
    "delay\nms",
    "solve\nms",
)
AGREEMENT_HEADS = ("regime", "tenant", "simulated Mbit/s", "emulated Mbit/s", "difference")


@dataclass(frozen=True)
class Figures:
    """NaN where a run cannot tell."""

    regime: str
    mode: str
    shortfall_share: float  # of the steps of VMs that send or receive
    throughput_mbps: float
    of_oracle: float
    fairness: float
    busiest_link_utilisation: float
    delay_ms: float
    solve_ms: float
    fallbacks: int

    def cells(self) -> tuple[str, ...]:
        """Under HEADS."""
        return (
            label(self),
            percent(self.shortfall_share, 2),
            figure(self.throughput_mbps),
            percent(self.of_oracle, 1),
            "-" if np.isnan(self.fairness) else f"{self.fairness:.3f}",
            percent(self.busiest_link_utilisation),
            figure(self.delay_ms),
            figure(self.solve_ms),
        )


def figures_of(records: Sequence[Record]) -> list[Figures]:
    oracle = oracle_among(records)
    return [
        Figures(
            record.regime,
            record.mode,
            shortfall_share=_ratio(_total(record, "short_vms"), _total(record, "active_vms")),
            throughput_mbps=float(_total(record, "throughput_mbps").mean()),
            of_oracle=_ratio(*(_total(each, "throughput_mbps") for each in (record, oracle))),
            fairness=_mean(fairness(record, oracle)),
            busiest_link_utilisation=_mean(busiest_link(record)),
            delay_ms=_mean(delay_ms(record)),
            solve_ms=1e3 * statistics.median(record.solving_s or [np.nan]),
            fallbacks=record.fallbacks,
        )
        for record in records
    ]


class Agreement(NamedTuple):
    """A tenant's mean throughput under one regime."""

    regime: str
    tenant: str
    simulated_mbps: float
    emulated_mbps: float

    @property
    def difference(self) -> float:
        """Of the larger of the two."""
        return (self.emulated_mbps - self.simulated_mbps) / max(*self[2:], 1e-9)

    def cells(self) -> tuple[str, ...]:
        """Under AGREEMENT_HEADS."""
        return (*self[:2], *(f"{mbps:.2f}" for mbps in self[2:]), f"{self.difference:+.1%}")


def agreement(scenario: Scenario, records: Sequence[Record]) -> list[Agreement]:
    means = {(r.regime, r.mode): r.tenants["throughput_mbps"].mean(axis=0) for r in records}
    return [
        Agreement(regime, tenant.name, float(means[regime, "simulated"][n]), float(emulated[n]))
        for (regime, mode), emulated in means.items()
        if mode == "emulated"
        for n, tenant in enumerate(scenario.fabric.tenants)
    ]


def oracle_among(records: Sequence[Record]) -> Record:
    return next(record for record in records if record.regime == "oracle")


def label(record: Record | Figures) -> str:
    return record.regime if record.mode == "simulated" else f"{record.regime}, emulated"


def shortfall_share(record: Record) -> Floats:
    return _divided(_total(record, "short_vms"), _total(record, "active_vms"))


def fairness(record: Record, oracle: Record) -> Floats:
    """Jain's index, at each step, over what tenants get as a part of what the oracle gives them."""
    parts = _divided(record.tenants["throughput_mbps"], oracle.tenants["throughput_mbps"])
    squares = (~np.isnan(parts)).sum(axis=1) * np.nansum(parts**2, axis=1)
    return _divided(np.nansum(parts, axis=1) ** 2, squares)


def busiest_link(record: Record) -> Floats:
    return np.minimum(np.nan_to_num(record.utilisation).max(axis=1), 1).astype(float)


def delay_ms(record: Record) -> Floats:
    """The mean over the tenants that send, at each step."""
    delays = np.where(record.tenants["demand_mbps"] > 0, record.tenants["delay_ms"], np.nan)
    return mean_along(delays, 1)


def mean_along(values: np.ndarray, axis: int) -> Floats:
    return _divided(np.nansum(values, axis=axis), (~np.isnan(values)).sum(axis=axis))


def _total(record: Record, column: str) -> Floats:
    return record.tenants[column].sum(axis=1)


def _divided(above: np.ndarray, below: np.ndarray) -> Floats:
    return np.divide(above, below, out=np.full(np.shape(above), np.nan), where=below > 0)


def _ratio(above: Floats, below: Floats) -> float:
    return float(_divided(above.sum(), below.sum()))


def _mean(values: Floats) -> float:
    return float(mean_along(values, 0))
