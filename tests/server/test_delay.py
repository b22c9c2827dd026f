"""PredictDelay, through a real server and the client."""

from contextlib import suppress
from dataclasses import replace

import grpc
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.errors import InputError
from fairhose.models.delay.predictor import DelayModel
from fairhose.models.delay.random_networks import wan
from fairhose.proto.delay import MAX_CANDIDATES, decode_request, encode_request
from fairhose.proto.v1 import delay_pb2, delay_pb2_grpc
from fairhose.queueing.network import Flows, Network

SPINES = Network.of([10e6, 10e6], burst_bits=12_800)
SHARED, APART = Flows.of(4.5e6, [[0], [0]]), Flows.of(4.5e6, [[0], [1]])


def test_candidates_are_answered_in_order(client):
    flooded = replace(SHARED, rate_bps=np.array([1e8, 1e8]))
    shared, apart, none, flood = client.predict_delays(
        SPINES, [SHARED, APART, Flows.of([], []), flooded]
    )
    assert (shared.delay_s > 10 * apart.delay_s).all()
    assert len(none.delay_s) == 0
    assert (shared.outside, apart.outside) == ((), ())
    assert "offered 20 times" in flood.outside[0]


@pytest.mark.parametrize("seed", range(3))
def test_the_wire_changes_nothing(client, seed):
    drawn = wan(np.random.default_rng(seed))
    local = DelayModel().predict(drawn.network, drawn.flows)
    remote = client.predict_delay(drawn.network, drawn.flows)
    assert remote.delay_s == pytest.approx(local.delay_s, rel=1e-5, abs=0)
    assert remote.loss == pytest.approx(local.loss, rel=1e-4)


def test_a_plain_stub_may_leave_out_the_defaults(client, target):
    request = delay_pb2.PredictDelayRequest(
        network={"rate_bps": [10e6]},
        candidates=[{"rate_bps": [8e6], "path_start": [0, 1], "path_links": [0]}],
    )
    with grpc.insecure_channel(target, [("grpc.enable_http_proxy", 0)]) as channel:
        (answer,) = delay_pb2_grpc.DelayStub(channel).PredictDelay(request, timeout=30).predictions
    expected = client.predict_delay(Network.of([10e6]), Flows.of(8e6, [[0]]))
    assert list(answer.delay_s) == pytest.approx(expected.delay_s)


def test_bad_requests_are_refused_with_their_cause(client):
    with pytest.raises(InputError, match="candidate 1: flow 0: link 2 is not among"):
        client.predict_delays(SPINES, [SHARED, Flows.of(1, [[2]])])
    with pytest.raises(InputError, match="1,025 candidates"):
        client.predict_delays(SPINES, [SHARED] * (MAX_CANDIDATES + 1))
    with pytest.raises(InputError, match="20,000,000 queues"):
        client.predict_delays(Network.of(np.ones(20_000)), [SHARED] * 1000)


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_a_damaged_request_is_decoded_or_refused(data):
    request = bytearray(encode_request(SPINES, [SHARED]))
    for _ in range(data.draw(st.integers(1, 3))):
        request[data.draw(st.integers(0, len(request) - 1))] = data.draw(st.integers(0, 255))
    with suppress(InputError):
        decode_request(bytes(request))
