"""Asking a running controller, from another process, to change routes."""

import json
from collections.abc import Iterable
from typing import Any

from fairhose.controller.api.remote import Remote
from fairhose.proto.v1 import routing_pb2 as pb
from fairhose.proto.v1 import routing_pb2_grpc as rpc

Decisions = list[dict[str, Any]]  # the best last


class RemoteRouting:
    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._stub = rpc.RoutingStub(remote.channel)

    def propose(self, moves: Iterable[tuple[str, str, str]] = (), force: bool = False) -> Decisions:
        """Each move is a sending host, a receiving host and a spine."""
        listed = [pb.Move(src=src, dst=dst, spine=spine) for src, dst, spine in moves]
        return self._ask(self._stub.Propose, pb.ProposeRequest(moves=listed, force=force))

    def drain(self, spine: str, force: bool = False) -> Decisions:
        return self._ask(self._stub.Drain, pb.DrainRequest(spine=spine, force=force))

    def undrain(self, spine: str) -> Decisions:
        return self._ask(self._stub.Undrain, pb.UndrainRequest(spine=spine))

    def _ask(self, method: Any, request: object) -> Decisions:
        return json.loads(self._remote.ask(method, request).json)
