"""What a service makes of a request before any work starts, and how a call ends early."""

from collections.abc import Callable
from dataclasses import dataclass

import grpc

from fairhose.server.costs import Cost


class CallError(Exception):
    """Ends a call with a status."""

    def __init__(self, code: grpc.StatusCode, details: str) -> None:
        super().__init__(details)
        self.code = code


@dataclass(frozen=True)
class Job:
    """A request that has been decoded and costed."""

    model: str  # a solver's name, or "delay"
    cost: Cost
    message: bytes  # the serialised request
    decoded_bytes: int  # what `run` holds beside it
    # Answers in this process, and stops between steps once the call has ended. None if the model
    # has no such steps, or would keep the interpreter from other calls.
    run: Callable[[grpc.ServicerContext], bytes] | None
    complete: Callable[[bytes], bytes] = bytes  # adds what a worker, which has no cache, needs


def check_active(context: grpc.ServicerContext) -> None:
    """Raises once the deadline has passed, or the caller has cancelled or disconnected."""
    if not context.is_active():
        raise CallError(grpc.StatusCode.CANCELLED, "the caller stopped waiting")
