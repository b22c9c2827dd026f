"""Steredeg's model against its paper."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fairhose.errors import InputError
from fairhose.models.steredeg import predictor
from fairhose.models.steredeg.graph import SteredegGraph, bipartite, room_needed
from fairhose.models.steredeg.network import (
    ENSEMBLES,
    Convolution,
    OrderedConvolution,
    Steredeg,
    member_delays,
    parameter_count,
)
from fairhose.models.steredeg.predictor import SHIPPED_WEIGHTS, SteredegModel
from fairhose.models.steredeg.rates import cyclic_rate
from fairhose.queueing.network import Flows, Network, Scheduler
from fairhose.queueing.sample import Sample


def chain(*paths, scheduler=Scheduler.DRR):
    network = Network.of([1e4, 4e4, 1e4], buffer_packets=32, scheduler=scheduler, weights=[6, 3, 1])
    flows = Flows.of(2000, paths, sizes=[{300: 1, 1700: 1}])
    return Sample("chain", "ABCD", np.array([[0, 1], [1, 2], [2, 3]]), network, flows)


def graph_of(*samples, room=None):
    return SteredegGraph.of(bipartite(samples, room))


def test_the_three_bipartite_graphs():
    graph = graph_of(chain([2], [0, 1]))
    assert graph.row_of_flow.tolist() == [1, 0]
    assert graph.link_path.tolist() == [[2, 0, 1], [1, 0, 0]]
    assert graph.link_node.tolist() == [[0, 0, 1, 1, 2, 2], [0, 1, 1, 2, 2, 3]]
    assert (graph.walkers, graph.last_link.tolist()) == ([2, 1], [2, 1])
    assert graph.link_walk.tolist() == [0, 2, 1]
    assert graph.node_walk.tolist() == [0, 2, 1, 3, 2]


def test_the_five_aggregations_ignore_order():
    layer, sources, targets = Convolution(8), torch.randn(2, 8), torch.randn(1, 8)
    ahead, back = (layer(sources, targets, torch.tensor([e, [0, 0]])) for e in ([0, 1], [1, 0]))
    assert torch.allclose(ahead, back, atol=1e-6)


def test_a_walk_is_torchs_gru_over_each_path():
    routes = [2], [0, 1, 2], [1, 2]
    layer, links, paths = OrderedConvolution(8), torch.randn(3, 8), torch.randn(3, 8)
    graph, relu = graph_of(chain(*routes)), torch.nn.LeakyReLU()
    walked = layer(links, paths, graph.link_walk, graph.walkers, graph.last_link)
    for route, row in zip(routes, graph.row_of_flow, strict=True):
        heard = layer.aggr_module["gru"](relu(layer.phi(links[route])))[0][-1]
        expected = relu(layer.gamma(torch.cat([paths[row], heard])))
        assert torch.allclose(walked[row], expected, atol=1e-6)


def test_neither_other_networks_nor_spare_room_change_a_prediction():
    members, samples = SteredegModel().members, (chain([0], [1, 2]), chain([0, 1, 2], [1]))
    alone = torch.cat([member_delays(members, graph_of(sample)) for sample in samples], dim=1)
    room = sum(room_needed(sample, 5) for sample in samples) + 70
    for graph in graph_of(*samples), graph_of(*samples, room=room):
        assert torch.allclose(member_delays(members, graph)[:, :4], alone, rtol=1e-4)


def test_the_papers_configuration_builds():
    first, _, third, _ = ENSEMBLES["paper"]
    assert (first.hidden, first.readout, first.iterations) == (400, (512, 256, 256), 3)
    assert (third.hidden, third.readout) == (300, (128, 128, 256))
    assert parameter_count(first) == 8_300_873
    assert Steredeg(first)(graph_of(chain([0, 1], [2]))).shape == (2,)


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
    model, sample = SteredegModel(), chain([0, 1, 2], [1, 2], [0])
    delays = [member(graph_of(sample)).expm1().detach().numpy() for member in model.members]
    assert model.predict(sample).delay_s == pytest.approx(4 / np.sum(np.reciprocal(delays), axis=0))
    assert SteredegModel(single=True).predict(sample).delay_s == pytest.approx(delays[0])


def test_other_systems_are_refused_or_flagged():
    model, sample = SteredegModel(), chain([0])
    assert not model.predict(sample).outside
    faster = replace(sample, network=replace(sample.network, rate_bps=np.full(3, 1e9)))
    assert "link rates" in model.predict(faster).outside[0]
    with pytest.raises(InputError, match="node A has none of the 11"):
        model.predict(chain([0], scheduler=Scheduler.FIFO))


def test_too_many_hops_are_refused(monkeypatch):
    monkeypatch.setattr(predictor, "MAX_HOP_STATES", 2 * SteredegModel().members[0].shape.hidden)
    with pytest.raises(InputError, match=r"3 hops in all; .* takes 2"):
        SteredegModel().predict(chain([0, 1, 2]))


def test_the_shipped_weights_fit_in_20_mb():
    assert SHIPPED_WEIGHTS.stat().st_size <= 20e6
