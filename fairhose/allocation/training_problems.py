"""The problems on which the learned rule is trained and the fixed rule is tuned, alike for both."""

from numpy.random import Generator

from fairhose.allocation.answer import Objective
from fairhose.allocation.problem import Problem, build_problem
from fairhose.allocation.residual import find_residual
from fairhose.allocation.solve import allocate
from fairhose.fabric.generate import FIRST_TRAINING_SEED, drift, mixed_sample, paper_sample
from fairhose.fabric.topology import Floats

_MOST_MIXED_PAIRS = 8000  # larger ones are slow to draw


def training_problem(
    rng: Generator, objective: Objective, most_pairs: int
) -> tuple[Problem, Floats | None]:
    """A problem with a crowded link; and, one time in four, the prices of the interval before."""
    while True:
        seed = int(rng.integers(FIRST_TRAINING_SEED, 2**62))
        if rng.random() < 0.5:
            hosts = int(rng.integers(16, 64) * max(most_pairs / 8000, 1) ** 0.7)
            tenants = min(max(hosts**2 * 70 // most_pairs, 1), 8 * hosts)
            sample = paper_sample(f"{hosts}_16_{tenants}", seed, rng.uniform(0.8, 3.2))
        else:
            sample = mixed_sample(seed, min(most_pairs, _MOST_MIXED_PAIRS))
        problem, prices = build_problem(sample.topology, sample.demands, sample.routes), None
        if rng.random() < 0.25:
            prices = allocate(problem, objective, most_rounds=40).prices
            demands = drift(sample.demands, rng.choice([0.1, 0.1, 0.5]), rng)
            problem = build_problem(sample.topology, demands, sample.routes)
        if find_residual(problem).paths.links:
            return problem, prices
