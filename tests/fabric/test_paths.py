"""The factored paths load every cable as a walk over the fabric does."""

import numpy as np
import pytest
from hypothesis import given, settings

from fairhose.allocation.kernels import link_load
from fairhose.allocation.lp import incidence
from fairhose.fabric.generate import mixed_sample, paper_sample
from fairhose.fabric.paths import trace_paths
from fairhose.fabric.topology import Routes
from tests.allocation.oracle import cables
from tests.allocation.shapes import small_samples


def assert_same_bottlenecks(sample):
    """Under any traffic, each pair finds its fullest link as full as its fullest cable."""
    paths, link_mbps = trace_paths(sample.topology, sample.demands, sample.routes)
    traffic = np.random.default_rng(0).uniform(0.1, 1, len(sample.demands.src))

    def fullest(uses, load, mbps):
        fullness = np.divide(load, mbps, out=np.full(len(mbps), 1e99), where=mbps > 0)
        return ((uses > 0) * fullness[:, None]).max(axis=0, initial=0)

    uses, cable_mbps = cables(sample.topology, sample.demands, sample.routes)
    ours = fullest(incidence(paths).toarray(), link_load(paths, traffic), link_mbps)
    assert ours == pytest.approx(fullest(uses, uses @ traffic, cable_mbps))


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(small_samples(failures=True))
def test_with_pods_failures_and_routes(sample):
    assert_same_bottlenecks(sample)


def test_on_generated_fabrics_of_three_tiers():
    samples = (mixed_sample(seed, 400) for seed in range(150))
    tall = [sample for sample in samples if len(sample.topology.core_mbps) > 1]
    assert sum(sample.routes is not None for sample in tall) >= 2
    for sample in tall:
        assert_same_bottlenecks(sample)


def test_evenly_used_uplinks_are_one_link():
    sample = paper_sample("32_4_6", 0)
    assert trace_paths(sample.topology, sample.demands, None)[0].links == 2 * (128 + 32 + 8 + 1)


def test_routes_pinned_alike_share_a_trunk():
    sample = paper_sample("32_16_2", 0)
    src, dst = np.nonzero(np.ones((32, 32)))
    pinned = Routes(src.astype(np.int32), dst.astype(np.int32), np.eye(4)[src % 2])
    trunks = trace_paths(sample.topology, sample.demands, pinned)[0].trunk
    assert len(np.unique(trunks[trunks > 0])) == 8 * 7 * 2
