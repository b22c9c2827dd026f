"""The gradient of the solver's error, estimated from runs with perturbed weights.

Backpropagation cannot see that a pair reaches its floor or that a link has its step bounded, and
near the fixed rule those events decide the speed. Two runs with opposite noise see them.
"""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from fairhose.allocation.answer import Objective
from fairhose.allocation.objectives import UTILITIES
from fairhose.allocation.residual import Residual, find_residual
from fairhose.allocation.rules import Pricing
from fairhose.allocation.training_problems import training_problem
from fairhose.fabric.topology import Floats
from fairhose.models.prices.rule import LearnedRule
from fairhose.models.weights import Tensors

Case = tuple[Residual, Floats | None]  # with the last interval's prices of its links

ROUNDS: dict[Objective, int] = {"fair": 12, "throughput": 16}
ENOUGH = {"fair": 1e-4, "throughput": 1e-3}  # errors below these earn little
_NOISE, _DIRECTIONS = 0.03, 6  # for each case
_CASES, _POOL = 2, 300
_TYPICAL_CHANGE = 0.15  # in log error; a more sensitive case counts no more than such a one


def draw_rounds(objective: Objective, rng: Generator) -> int:
    """The longer runs keep the rule stable on problems that take many rounds."""
    return ROUNDS[objective] * (3 if rng.random() < 0.12 else 1)


def batches(objective: Objective, most_pairs: int, rng: Generator) -> Iterator[list[Case]]:
    """One new case a batch, and recent ones beside it: drawing one costs as much as many runs."""
    pool: list[Case] = []
    while True:
        # Large problems average their links' loads over more pairs, and oscillate in other ways.
        size = most_pairs * (5 if rng.random() < 0.35 else 1)
        problem, prices = training_problem(rng, objective, size)
        residual = find_residual(problem)
        pool = [(residual, None if prices is None else prices[residual.congested]), *pool[:_POOL]]
        yield [pool[index] for index in (0, *rng.integers(len(pool), size=_CASES - 1))]


def estimate_gradient(
    tensors: Tensors, objective: Objective, cases: list[Case], rng: Generator
) -> tuple[Tensors, float]:
    """The gradient for the objective's layers, in no particular unit; and the mean log error."""
    layers = {name: t for name, t in tensors.items() if name.startswith(f"{objective}.layers")}
    gradient = {name: np.zeros_like(tensor) for name, tensor in layers.items()}
    means = []
    for case in cases:
        rounds = draw_rounds(objective, rng)
        noise = {
            name: rng.standard_normal((_DIRECTIONS, *tensor.shape), np.float32)
            for name, tensor in layers.items()
        }
        errors = np.empty((2, _DIRECTIONS))
        for side, direction in np.ndindex(errors.shape):
            step = -_NOISE if side else _NOISE
            moved = {name: layers[name] + step * noise[name][direction] for name in layers}
            rule = LearnedRule(tensors | moved)
            errors[side, direction] = log_error(rule, objective, case, rounds)
        change = errors[0] - errors[1]
        change /= max(np.sqrt(np.mean(change**2)), _TYPICAL_CHANGE) * _DIRECTIONS * len(cases)
        for name in layers:
            gradient[name] += np.tensordot(change, noise[name], 1)
        means.append(errors.mean())
    return gradient, float(np.mean(means))


def log_error(rule: LearnedRule, objective: Objective, case: Case, rounds: int) -> float:
    """The mean log error over the rounds in which solving might stop.

    The likely gap decides when it does. The error also shows prices that oscillate.
    """
    residual, prices = case
    utility = UTILITIES[objective](residual)
    pricing = Pricing(utility, rule, objective, prices)
    errors = np.empty((rounds, 2))
    for number in range(rounds):
        pricing.advance(utility.respond(pricing.prices))
        errors[number] = utility.likely_gap, utility.error
    first = ROUNDS[objective] // 3 if prices is None else 2
    return float(np.log(errors[first:] + ENOUGH[objective]).mean())
