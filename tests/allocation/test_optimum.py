"""The default solver against scipy, whose links, floors and weights come from the oracle alone.

scipy is free of the promise about a VM's whole minimum, so its optimum is no lower than ours.
"""

import numpy as np
import pytest

from fairhose import allocate
from fairhose.fabric.generate import paper_sample
from tests.allocation import oracle


def of_the_optimum(sample, objective):
    """For `fair`, that is the weighted geometric mean of each rate over its best."""
    rate = allocate(sample.topology, sample.demands, objective=objective).rate
    oracle.assert_promises(sample, rate)
    assert rate.sum() < 0.98 * sample.demands.mbps.sum(), "there is something to decide"
    floor, weight = oracle.floors_and_weights(sample)
    if objective == "throughput":
        return rate.sum() / oracle.most_throughput(sample, floor)
    return np.exp(np.average(np.log(rate / oracle.fairest(sample, floor, weight)), weights=weight))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("objective", "shape"), [("fair", "4_6_3"), ("throughput", "32_4_6")])
def test_it_is_within_half_a_per_cent_of_the_optimum(objective, shape, seed):
    assert 0.995 <= of_the_optimum(paper_sample(shape, seed, 10.0), objective) <= 1 + 1e-6
