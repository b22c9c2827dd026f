"""Reading large requests in place gives what protobuf's own parser gives."""

from dataclasses import fields, is_dataclass
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.errors import InputError
from fairhose.fabric.generate import mixed_sample, sparse_sample
from fairhose.proto import allocation, delay, packed
from fairhose.proto.v1.allocator_pb2 import AllocateRequest
from fairhose.queueing.network import Flows, Network

ROUTED = next(s for s in (mixed_sample(seed, 12) for seed in range(999)) if s.routes is not None)
WHOLE, NAMED = (
    allocation.encode_request(
        allocation.Request(
            named, ROUTED.demands, ROUTED.routes, "throughput", "lp", 0.1, np.ones(2)
        )
    )
    for named in (ROUTED.topology, "digest")
)
DELAY = delay.encode_request(Network.of([1e7, 2e7]), [Flows.of(1e6, [[0], [1, 0]])] * 2)
UNPACKED_SRC = b"\x1d\x01\x00\x00\x00"


def plain(value):
    if is_dataclass(value):
        return [plain(getattr(value, field.name)) for field in fields(value)]
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return repr(value)


def decoded(wire, data, large_bytes):
    with patch.object(packed, "_LARGE_BYTES", large_bytes):
        try:
            return plain(wire.decode_request(data))
        except InputError as error:
            return str(error)


@pytest.mark.parametrize(
    ("wire", "valid"),
    [
        (allocation, WHOLE),
        (allocation, allocation.with_topology(NAMED, ROUTED.topology)),
        (allocation, WHOLE + NAMED),
        (allocation, WHOLE + UNPACKED_SRC),
        (delay, DELAY),
    ],
    ids=["whole", "completed", "merged", "unpacked", "delay"],
)
@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(data=st.data())
def test_both_parsers_agree_also_on_damaged_requests(wire, valid, data):
    places = st.integers(0, len(valid) - 1)
    damage = data.draw(st.dictionaries(places, st.integers(0, 255), max_size=3))
    length = data.draw(st.just(len(valid)) | places)
    sent = bytes(damage.get(at, byte) for at, byte in enumerate(valid[:length]))
    assert decoded(wire, sent, 0) == decoded(wire, sent, np.inf)


def test_the_arrays_of_a_large_request_are_not_copied():
    sample = sparse_sample(4000, 100_000, 0)
    request = allocation.Request(sample.topology, sample.demands, None, "fair", "", 0, None)
    message = packed.parse(AllocateRequest, data := allocation.encode_request(request))
    for array in (message.demand_mbps, message.topology.vm_min):
        assert np.shares_memory(array, np.frombuffer(data, np.uint8))
    assert np.array_equal(message.demand_mbps, sample.demands.mbps)
