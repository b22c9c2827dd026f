"""The PredictDelay call. It keeps nothing, so any replica can answer any request."""

import grpc

from fairhose.errors import InputError
from fairhose.models.delay.predictor import DelayModel, check_size
from fairhose.proto.delay import SERVICE, decode_request, encode_predictions


class DelayService:
    """Takes and returns serialised messages, so that arrays never become Python objects."""

    def __init__(self, model: DelayModel) -> None:
        self._model = model

    def add_to(self, server: grpc.Server) -> str:
        """Returns the service's name."""
        handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]]
        handlers = {"PredictDelay": grpc.unary_unary_rpc_method_handler(self.predict_delay)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])
        return SERVICE

    def predict_delay(self, data: bytes, context: grpc.ServicerContext) -> bytes:
        try:
            network, candidates = decode_request(data)
            for flows in candidates:
                check_size(network, flows)
        except InputError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error)[:500])
        predictions = []
        for flows in candidates:
            if not context.is_active():
                context.abort(grpc.StatusCode.CANCELLED, "the caller stopped waiting")
            predictions.append(self._model.predict(network, flows))
        return encode_predictions(predictions)
