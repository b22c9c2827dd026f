"""The PredictDelay call. It keeps nothing, so any replica can answer any request."""

import grpc

from fairhose.models.delay.predictor import DelayModel, check_size
from fairhose.proto.delay import SERVICE, decode_request, encode_predictions
from fairhose.server.calls import Job, check_active
from fairhose.server.costs import array_bytes, delay_cost
from fairhose.server.dispatch import Dispatcher


class DelayService:
    def __init__(self, model: DelayModel) -> None:
        self._model = model

    def add_to(self, server: grpc.Server, dispatcher: Dispatcher) -> str:
        """Returns the service's name."""
        dispatcher.add_method(server, SERVICE, "PredictDelay", self.plan)
        return SERVICE

    def plan(self, data: bytes) -> Job:
        network, candidates = decode_request(data)
        for flows in candidates:
            check_size(network, flows)

        def run(context: grpc.ServicerContext) -> bytes:
            predictions = []
            for flows in candidates:
                check_active(context)
                predictions.append(self._model.predict(network, flows))
            return encode_predictions(predictions)

        cost = delay_cost(network, candidates)
        return Job("delay", cost, data, array_bytes(network, *candidates), run)
