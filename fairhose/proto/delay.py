"""Delay requests and predictions, to and from the wire."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError, Message
from numpy.typing import ArrayLike, NDArray

from fairhose.errors import InputError, errors_at
from fairhose.proto.packed import serialise
from fairhose.proto.v1 import delay_pb2 as wire
from fairhose.queueing.network import (
    MAX_CLASSES,
    MAX_PACKET_SIZES,
    MTU_BITS,
    Flows,
    Network,
    check_fit,
)
from fairhose.queueing.prediction import Prediction

SERVICE = wire.DESCRIPTOR.services_by_name["Delay"].full_name
MAX_CANDIDATES = 1024
MAX_WORK = 10_000_000  # hops, or queues, over all the candidates of a request


def encode_request(network: Network, candidates: Sequence[Flows]) -> bytes:
    links = serialise(wire.QueueNetwork(classes=network.classes), **vars(network))
    parts = [serialise(wire.PredictDelayRequest(), network=links)]
    for flows in candidates:
        head = wire.Candidate(sizes_per_table=flows.size_bits.shape[1])
        # Serialised messages, one after another, merge their repeated fields.
        body = serialise(head, **vars(flows))
        parts.append(serialise(wire.PredictDelayRequest(), candidates=body))
    return b"".join(parts)


def decode_request(data: bytes) -> tuple[Network, list[Flows]]:
    try:
        message = wire.PredictDelayRequest.FromString(data)
    except DecodeError:
        raise InputError("the request is not a fairhose.v1.PredictDelayRequest") from None
    if (count := len(message.candidates)) > MAX_CANDIDATES:
        raise InputError(f"{count:,} candidates; the limit is {MAX_CANDIDATES:,}")
    queues = len(message.network.rate_bps) * (message.network.classes or 1) * max(count, 1)
    hops = sum(max(len(c.path_links), len(c.rate_bps)) for c in message.candidates)
    if max(queues, hops) > MAX_WORK:
        raise InputError(f"{queues:,} queues and {hops:,} hops in all; the limit is {MAX_WORK:,}")
    network, candidates = _network(message.network), []
    for number, candidate in enumerate(message.candidates):
        with errors_at(f"candidate {number}"):
            candidates.append(_flows(candidate))
            check_fit(network, candidates[-1])
    return network, candidates


def encode_predictions(predictions: Sequence[Prediction]) -> bytes:
    bodies = (
        serialise(wire.DelayPrediction(outside=p.outside), delay_s=p.delay_s, loss=p.loss)
        for p in predictions
    )
    return b"".join(serialise(wire.PredictDelayResponse(), predictions=body) for body in bodies)


def decode_predictions(data: bytes) -> list[Prediction]:
    return [
        Prediction(np.array(p.delay_s, np.float64), np.array(p.loss, np.float64), tuple(p.outside))
        for p in wire.PredictDelayResponse.FromString(data).predictions
    ]


def _network(message: wire.QueueNetwork) -> Network:
    links, classes = len(message.rate_bps), message.classes or 1
    if classes > MAX_CLASSES:
        raise InputError(f"{classes} classes; the limit is {MAX_CLASSES}")
    table = (links, classes)
    scheduler = _field(message, "scheduler", (links,), 0)
    share = _field(message, "share", table, 1 / classes)
    own_queue = np.outer(scheduler != 0, np.arange(classes))
    packets = np.inf if message.buffer_bits else 100.0
    return Network(
        rate_bps=_field(message, "rate_bps", (links,), 0.0),
        scheduler=scheduler,
        queue_of_class=_field(message, "queue_of_class", table, own_queue),
        buffer_packets=_field(message, "buffer_packets", table, packets),
        buffer_bits=_field(message, "buffer_bits", table, np.inf),
        share=share,
        round_bits=_field(message, "round_bits", (links,), MTU_BITS / share.min(axis=1).clip(1e-9)),
        burst_bits=_field(message, "burst_bits", (links,), 0.0),
        propagation_s=_field(message, "propagation_s", (links,), 0.0),
    )


def _flows(message: wire.Candidate) -> Flows:
    flows, width = (len(message.rate_bps),), message.sizes_per_table or 1
    if width > MAX_PACKET_SIZES:
        raise InputError(f"sizes_per_table is {width}; the limit is {MAX_PACKET_SIZES}")
    if message.rate_bps and not message.path_start:
        raise InputError("path_start is missing")
    tables = (max(len(message.size_bits) // width, 1), width)
    return Flows(
        rate_bps=_field(message, "rate_bps", flows, 0.0),
        path_start=_field(message, "path_start", (flows[0] + 1,), 0),
        path_links=_field(message, "path_links", (len(message.path_links),), 0),
        traffic_class=_field(message, "traffic_class", flows, 0),
        source=_field(message, "source", flows, 0),
        on_s=_field(message, "on_s", flows, 0.0),
        off_s=_field(message, "off_s", flows, 0.0),
        size_table=_field(message, "size_table", flows, 0),
        size_bits=_field(message, "size_bits", tables, float(MTU_BITS)),
        size_odds=_field(message, "size_odds", tables, 1 / width),
    )


def _field(message: Message, name: str, shape: tuple[int, ...], default: ArrayLike) -> NDArray[Any]:
    """A repeated field in the given shape, with the type of its default."""
    values, usual = getattr(message, name), np.asarray(default)
    if not values:
        return np.broadcast_to(usual, shape).copy()
    if len(values) != np.prod(shape):
        raise InputError(f"{name} has {len(values)} values, not {np.prod(shape)}")
    return np.array(values, usual.dtype).reshape(shape)
