"""The generated scenarios."""

import numpy as np
import pytest

from fairhose.allocation.problem import build_problem
from fairhose.errors import InputError
from fairhose.fabric.generate import drift, mixed_sample, paper_sample


@pytest.mark.parametrize(
    ("name", "vms", "leaves", "spines", "tenants"),
    [("32_4_6", 128, 8, 4, 6), ("288_16_50", 4608, 24, 12, 50), ("512_16_50", 8192, 32, 16, 50)],
)
def test_the_papers_sizes(name, vms, leaves, spines, tenants):
    sample = paper_sample(name, 0)
    topology, demands = sample.topology, sample.demands
    assert (len(topology.vm_host), topology.uplink_mbps.shape) == (vms, (leaves, spines))
    assert len(np.unique(topology.vm_tenant)) == tenants
    assert len(np.unique(demands.src)) == vms // 2
    assert not np.isin(demands.dst, demands.src).any()
    assert build_problem(topology, demands).shortfall_mbps(np.zeros(len(demands.src))) == 0


@pytest.mark.parametrize("name", ["288", "0_4_6", "2_2_3", "9999_99_1"])
def test_impossible_sizes_are_refused(name):
    with pytest.raises(InputError, match=name):
        paper_sample(name, 0)


def test_a_seed_fixes_a_sample():
    first, again, other = (mixed_sample(seed, 500) for seed in (1, 1, 2))
    assert first.topology.digest == again.topology.digest != other.topology.digest
    assert np.array_equal(first.demands.mbps, again.demands.mbps)


def test_drift_changes_the_given_fraction():
    demands = paper_sample("32_16_2", 0).demands
    changed = drift(demands, 0.1, np.random.default_rng(0)).mbps != demands.mbps
    assert changed.mean() == pytest.approx(0.1, abs=0.02)
