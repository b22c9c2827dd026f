"""The networks that Steredeg trains on, and their labels."""

import numpy as np
import pytest

from fairhose.models.steredeg import batches
from fairhose.models.steredeg.graph import SteredegGraph
from fairhose.models.steredeg.network import harmonic_mean, member_delays
from fairhose.models.steredeg.predictor import SteredegModel


def drawn(seed, numbers, processes=1):
    return list(batches.training_batches(seed, numbers, 2, processes, None))


def test_every_batch_is_new_and_has_the_same_shapes():
    first, *others = *drawn(0, range(6)), *drawn(1, [0])
    assert len({batch.delay_s[0] for batch in (first, *others)}) == 7
    for batch in others:
        assert all(batch.graph[name].shape == first.graph[name].shape for name in first.graph)
        assert batch.graph["walkers"].tolist() == first.graph["walkers"].tolist()


@pytest.mark.slow
def test_a_batch_depends_on_its_seed_and_number_alone():
    for here, there in zip(drawn(0, range(5))[2:], drawn(0, range(2, 5), 2), strict=True):
        np.testing.assert_array_equal(here.delay_s, there.delay_s)


def test_networks_that_overflow_the_room_are_replaced():
    room = batches.room_for(5)
    labelled = np.isfinite(batches.training_batch((0, 0, 7, room)).delay_s)
    assert 7 * 90 <= labelled.sum() <= room[3]  # the smallest network has 90 paths


def test_both_kinds_of_label_line_up_with_the_flows(monkeypatch):
    monkeypatch.setattr(batches, "HELD_OUT_PACKETS_PER_FLOW", 2000)
    for batch in batches.held_out_batch(2, 1, None), *drawn(7, [0]):
        delay = harmonic_mean(member_delays(SteredegModel().members, SteredegGraph.of(batch.graph)))
        errors = [abs(np.roll(delay.numpy(), shift) / batch.delay_s - 1) for shift in (0, 1)]
        assert np.nanmedian(errors[0]) < 0.5 * np.nanmedian(errors[1])
