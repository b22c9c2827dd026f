"""The PredictDelay call. It keeps nothing, so any replica can answer any request."""

import grpc

from fairhose.models.delay.predictor import DelayModel, check_size
from fairhose.proto.delay import decode_request, encode_predictions
from fairhose.server.calls import Job, check_active
from fairhose.server.costs import array_bytes, delay_cost


def plan_prediction(model: DelayModel, data: bytes) -> Job:
    network, candidates = decode_request(data)
    for flows in candidates:
        check_size(network, flows)

    def run(context: grpc.ServicerContext) -> bytes:
        predictions = []
        for flows in candidates:
            check_active(context)
            predictions.append(model.predict(network, flows))
        return encode_predictions(predictions)

    cost = delay_cost(network, candidates)
    return Job("delay", cost, data, array_bytes(network, *candidates), run)
