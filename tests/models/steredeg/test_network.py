"""Steredeg's model against its paper."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch

from fairhose.errors import InputError
from fairhose.models.steredeg.graph import SteredegModel, bipartite
from fairhose.models.steredeg.network import ENSEMBLES, Convolution, Steredeg, parameter_count
from fairhose.models.steredeg.training import cyclic_rate
from fairhose.queueing.network import Flows, Network, Scheduler
from fairhose.queueing.sample import Sample


def chain(*paths, scheduler=Scheduler.DRR):
    network = Network.of([1e4, 4e4, 1e4], buffer_packets=32, scheduler=scheduler, weights=[6, 3, 1])
    flows = Flows.of(2000, paths, sizes=[{300: 1, 1700: 1}])
    return Sample("chain", "ABCD", np.array([[0, 1], [1, 2], [2, 3]]), network, flows)


def test_the_three_bipartite_graphs():
    graph = bipartite(chain([0, 1], [2]))
    assert graph["link", "path"].edge_index.tolist() == [[0, 1, 2], [0, 0, 1]]
    assert graph["link", "node"].edge_index.tolist() == [[0, 0, 1, 1, 2, 2], [0, 1, 1, 2, 2, 3]]
    assert graph["node", "path"].edge_index.tolist() == [[0, 1, 2, 2, 3], [0, 0, 0, 1, 1]]


@pytest.mark.parametrize("ordered", [False, True])
def test_only_the_gru_sees_order(ordered):
    torch.manual_seed(0)
    layer, sources, targets = Convolution(8, ordered), torch.randn(2, 8), torch.randn(1, 8)
    ahead, back = (layer(sources, targets, torch.tensor([e, [0, 0]])) for e in ([0, 1], [1, 0]))
    assert torch.allclose(ahead, back, atol=1e-6) != ordered


def test_a_longer_path_in_the_batch_changes_nothing():
    model, short = Steredeg(ENSEMBLES["small"][0]), bipartite(chain([0]))
    together = model(Batch.from_data_list([short, bipartite(chain([0, 1, 2]))]))
    assert torch.allclose(together[:1], model(short), atol=1e-6)


def test_the_papers_configuration_builds():
    first, _, third, _ = ENSEMBLES["paper"]
    assert (first.hidden, first.readout, first.iterations) == (400, (512, 256, 256), 3)
    assert (third.hidden, third.readout) == (300, (128, 128, 256))
    assert parameter_count(first) == 8_300_873
    assert Steredeg(first)(bipartite(chain([0, 1], [2]))).shape == (2,)


def test_the_learning_rate_is_torchs_cyclic_one():
    optimiser = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
    cyclic = torch.optim.lr_scheduler.CyclicLR(
        optimiser, 1e-8, 1e-3, 10, 800, mode="exp_range", gamma=0.999, cycle_momentum=False
    )
    for tick in range(1700):
        assert cyclic_rate(tick * 128 / 750_000) == pytest.approx(*cyclic.get_last_lr(), rel=1e-4)
        optimiser.step()
        cyclic.step()
    assert cyclic_rate((500_000 + 1280) / 750_000) == pytest.approx(1e-4 * 0.999**10)


def test_the_ensemble_is_a_harmonic_mean():
    model, sample = SteredegModel(), chain([0, 1, 2], [0], [1, 2])
    delays = [member(bipartite(sample)).expm1().detach().numpy() for member in model.members]
    assert model.predict(sample).delay_s == pytest.approx(4 / np.sum(np.reciprocal(delays), axis=0))


def test_other_systems_are_refused_or_flagged():
    model, sample = SteredegModel(), chain([0])
    assert not model.predict(sample).outside
    faster = replace(sample, network=replace(sample.network, rate_bps=np.full(3, 1e9)))
    assert "link rates" in model.predict(faster).outside[0]
    with pytest.raises(InputError, match="node A has none of the 11"):
        model.predict(chain([0], scheduler=Scheduler.FIFO))
