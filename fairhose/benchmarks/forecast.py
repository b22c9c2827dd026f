"""The demand predictor beside moving averages: on a trace, and after steps that are put into it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from fairhose.controller.demand.forecast import Forecast
from fairhose.errors import InputError
from fairhose.fabric.topology import Floats
from fairhose.formats.numbers import percent
from fairhose.reports.terminal import show
from fairhose.simulator.scenario.traces import load_matrices

# From rates [lines, pairs] to the forecast of the next line that is made after each.
Predictor = Callable[[Floats], Floats]

STEPS = (2.0, 0.5, 4.0, 0.25)

_WINDOWS = (3, 5, 10, 20, 40, 80)
_STEP_EVERY = 100
_AFTER_STEP = 10


def run(trace: Path) -> None:
    rates = pair_rates(load_matrices(trace), str(trace))
    heads = ("predictor", "trace", *(f"step x{step:g}" for step in STEPS))
    rows = (
        (name, *(percent(error(predictor, rates, step), 2) for step in (1.0, *STEPS)))
        for name, predictor in PREDICTORS.items()
    )
    show("Absolute error, as a part of the traffic", heads, rows)


def predicted(rates: Floats) -> Floats:
    forecast, made = Forecast.blank(rates.shape[1]), np.empty_like(rates)
    for line, sent in enumerate(rates):
        forecast = forecast.after(sent)
        made[line] = forecast.mbps
    return made


def moving_average(window: int, rates: Floats) -> Floats:
    total = rates.cumsum(axis=0)
    total[window:] = total[window:] - total[:-window]
    return total / np.minimum(np.arange(1, len(rates) + 1), window)[:, None]


PREDICTORS: dict[str, Predictor] = {
    "last value": partial(moving_average, 1),
    **{f"mean of {window}": partial(moving_average, window) for window in _WINDOWS},
    "fairhose": predicted,
}


def pair_rates(matrices: Floats, source: str = "the trace") -> Floats:
    """[lines, pairs], of the pairs that ever send."""
    if len(matrices) < (least := 4 * _STEP_EVERY):
        raise InputError(f"{source} has {len(matrices)} lines, and the benchmark needs {least}")
    if not matrices[len(matrices) // 2 :].any():
        raise InputError(f"{source} has no traffic in its second half, which the benchmark scores")
    return matrices[:, matrices.any(axis=0)]


def error(predictor: Predictor, rates: Floats, step: float = 1.0) -> float:
    """The absolute error over the traffic, in the trace's second half.

    With a `step`, every rate is multiplied by it in every other block of 100 lines, and only the
    ten lines after the first of such a block count. It is nan if those have no traffic.
    """
    line = np.arange(len(rates))
    stepped, place = line // _STEP_EVERY % 2 == 1, line % _STEP_EVERY
    counted = line >= len(rates) // 2
    if step != 1:
        rates = rates * np.where(stepped, step, 1)[:, None]
        counted &= stepped & (place >= 1) & (place <= _AFTER_STEP)
    made = predictor(rates)[line[counted] - 1]
    return float(np.abs(made - rates[counted]).sum() / (rates[counted].sum() or np.nan))
