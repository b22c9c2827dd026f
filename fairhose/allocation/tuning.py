"""Tunes the constants of the fixed price rule, so that the GNN has a strong baseline."""

from collections.abc import Callable

import numpy as np

from fairhose.allocation.answer import Objective
from fairhose.allocation.objectives import UTILITIES
from fairhose.allocation.rules import FIXED_RULE, Constants, FixedRule
from fairhose.allocation.solve import allocate
from fairhose.allocation.training_problems import training_problem

_SPREAD = np.array(Constants(0.05, 0.2, 0.2, 0.15, 0.12, 0.12, 0.1, 0.1))
_PARENTS = np.array([0.4, 0.25, 0.17, 0.11, 0.07])
_MOST_ROUNDS = 80


def tune(
    objective: Objective, problems: int, generations: int, report: Callable[[str], None]
) -> Constants:
    """An evolution strategy from the shipped constants, on the GNN's training mix.

    It lowers the geometric mean of the rounds that it takes to prove the target gap.
    """
    rng = np.random.default_rng(0)
    pool = [training_problem(rng, objective, 40_000 if n % 3 else 6000) for n in range(problems)]
    target = UTILITIES[objective].target_gap

    def mean_rounds(values: np.ndarray) -> float:
        rule = FixedRule({objective: Constants(*values.tolist())})
        answers = (allocate(p, objective, rule, old, most_rounds=_MOST_ROUNDS) for p, old in pool)
        # A run that was cut short counts as longer, by how far it still had to go.
        rounds = [answer.rounds * max(answer.gap / target, 1) ** 0.5 for answer in answers]
        return float(np.exp(np.log(rounds).mean()))

    centre = np.array(FIXED_RULE.constants[objective])
    best = (mean_rounds(centre), centre)
    report(f"{objective}: {best[0]:.2f} rounds with the shipped constants")
    for generation in range(generations):
        steps = rng.normal(size=(8, len(centre))) * _SPREAD * 0.93**generation
        candidates = (centre + np.concatenate([steps, -steps])).round(2)
        rounds = np.array([mean_rounds(candidate) for candidate in candidates])
        centre = _PARENTS @ candidates[np.argsort(rounds)[: len(_PARENTS)]]
        if rounds.min() < best[0]:
            best = (rounds.min(), candidates[rounds.argmin()])
        report(f"{objective}: {best[0]:.2f} rounds after generation {generation + 1}")
    return Constants(*best[1].tolist())
