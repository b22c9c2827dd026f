"""How every gRPC service listens and is reached: `HOST:PORT` or `unix:PATH`, with mutual TLS."""

import fcntl
import ipaddress
import json
import os
import socket
import ssl
import stat
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import grpc

from fairhose.errors import InputError, UnavailableError

DEFAULT_TARGET = "127.0.0.1:50051"
MAX_MESSAGE_BYTES = 256 * 2**20
# Metadata in which a caller may announce its request's size, which gRPC tells only once it is read.
REQUEST_BYTES_KEY = "fairhose-request-bytes"
# How a RESOURCE_EXHAUSTED status begins if repeating the call cannot help.
OVER_BUDGET = "the request is too large for the memory budget"

_MOST_PATH_BYTES = 107
_PING_MS = 10_000
# A peer's gRPC library answers pings even while its program is busy.
_PROMPT_PING_MS = 1500
_PROMPT = {
    "grpc.keepalive_time_ms": _PROMPT_PING_MS,
    "grpc.keepalive_timeout_ms": _PROMPT_PING_MS,
    "grpc.http2.ping_timeout_ms": _PROMPT_PING_MS,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.min_reconnect_backoff_ms": 3000,  # despite its name, how long one attempt may take
    "grpc.http2.bdp_probe": 0,  # it would answer each message with a ping
    "grpc.http2.lookahead_bytes": 2**20,
    "grpc.enable_retries": 0,
}
_RETRIES = {
    "maxAttempts": 3,
    "initialBackoff": "0.005s",
    "maxBackoff": "0.01s",
    "backoffMultiplier": 2,
    "retryableStatusCodes": ["UNAVAILABLE"],
}


@dataclass(frozen=True)
class Tls:
    """PEM files. Each side shows `cert`, and accepts only a peer whose certificate `ca` signed."""

    ca: str | Path
    cert: str | Path
    key: str | Path
    server_name: str | None = None  # what the server's certificate says, if not the target's host

    def read(self) -> tuple[bytes, bytes, bytes]:
        """The three files, once they have been found usable: gRPC would not say which is not."""
        probe = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            probe.load_verify_locations(self.ca)
        except OSError as error:
            raise InputError(f"{self.ca}: not a readable PEM certificate ({error})") from None
        try:
            probe.load_cert_chain(self.cert, self.key, password="")
        except OSError as error:
            cause = f"not a readable PEM certificate and its unencrypted key ({error})"
            raise InputError(f"{self.cert}, {self.key}: {cause}") from None
        ca, cert, key = (Path(path).read_bytes() for path in (self.ca, self.cert, self.key))
        return ca, cert, key


def optional_tls(
    ca: Path | None, cert: Path | None, key: Path | None, server_name: str | None = None
) -> Tls | None:
    """TLS from a command's options, which come all together or not at all."""
    if ca and cert and key:
        return Tls(ca, cert, key, server_name)
    if ca or cert or key or server_name:
        raise InputError("mutual TLS needs all of --tls-ca, --tls-cert and --tls-key")
    return None


def new_server(
    workers: int = 8, max_message_bytes: int = MAX_MESSAGE_BYTES, most_calls: int = 64
) -> grpc.Server:
    """Add services to it, then `listen`, then start it.

    `most_calls` counts those that run and those that wait for a thread. More are refused.
    """
    options = {
        "grpc.so_reuseport": 0,
        "grpc.max_receive_message_length": max_message_bytes,
        "grpc.compression_enabled_algorithms_bitset": 1,  # none: a small message stays small
        "grpc.keepalive_permit_without_calls": 1,
        "grpc.http2.min_ping_interval_without_data_ms": _PROMPT_PING_MS // 2,
    }
    return grpc.server(
        ThreadPoolExecutor(workers, thread_name_prefix="grpc"),
        options=list(options.items()),
        maximum_concurrent_rpcs=most_calls,
    )


def listen(
    server: grpc.Server,
    address: str,
    tls: Tls | None = None,
    allow_insecure: bool = False,
    local_risk: str | None = None,
) -> str:
    """Binds `server`, and returns the target that reaches it. Port 0 takes a free port.

    A Unix socket opens only to its owner. Any other address must pass `tcp_address`.
    """
    if address.startswith("unix:"):
        _listen_on_path(server, Path(address.removeprefix("unix:").removeprefix("//")), tls)
        return address
    tcp_address(address, tls, allow_insecure, local_risk, expected="HOST:PORT or unix:PATH")
    return f"{address.rpartition(':')[0]}:{_bind(server, address, tls)}"


def tcp_address(
    address: str,
    tls: Tls | None,
    allow_insecure: bool,
    local_risk: str | None = None,
    expected: str = "HOST:PORT",
) -> tuple[str, int]:
    """The host and port to listen on. Every TCP listener asks here whether it may.

    Without `tls` or `allow_insecure`, only loopback is allowed. If `local_risk` says what any user
    of this machine could do through the listener, loopback is refused too.
    """
    host, _, port = address.rpartition(":")
    if not (host and port.isascii() and port.isdigit() and int(port) < 2**16):
        raise InputError(f"cannot listen on {address!r}: expected {expected}")
    if not (tls or allow_insecure) and (local_risk or not is_loopback(host)):
        risk = local_risk or "other machines could connect"
        raise InputError(
            f"refusing to listen on {address} without TLS, since {risk}: "
            "give --tls-ca, --tls-cert and --tls-key, or --allow-insecure"
        )
    return host.strip("[]"), int(port)


def is_loopback(host: str) -> bool:
    """By its text alone: another name could resolve differently when it is bound."""
    try:
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def connect(
    target: str,
    tls: Tls | None = None,
    repeatable: Sequence[str] = (),
    api: ModuleType = grpc,
    streaming: bool = False,
) -> grpc.Channel:
    """A channel that takes turns among the live addresses of `target`.

    Several replicas are a DNS name with several addresses, or `ipv4:HOST:PORT,HOST:PORT`.
    A call to one of the `repeatable` services moves on to the next if its replica dies.
    `api` may be `grpc.aio`. A `streaming` channel is for one long call with small messages. It
    gives up a connection that has been silent for three seconds, and keeps trying for a new one.
    """
    if not target:
        raise InputError("the target is empty: expected HOST:PORT or unix:PATH")
    config = {
        "loadBalancingConfig": [{"round_robin": {}}],
        "methodConfig": [
            {"name": [{"service": name}], "retryPolicy": _RETRIES} for name in repeatable
        ],
    }
    options: dict[str, int | str] = {
        "grpc.service_config": json.dumps(config),
        "grpc.per_rpc_retry_buffer_size": MAX_MESSAGE_BYTES,
        "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
        "grpc.initial_reconnect_backoff_ms": 100,
        "grpc.max_reconnect_backoff_ms": 800,
        "grpc.use_local_subchannel_pool": 1,  # a new channel inherits no other's backoff
        "grpc.enable_http_proxy": 0,
        # Pings take a replica that hangs out of the rotation.
        "grpc.keepalive_time_ms": _PING_MS,
        "grpc.keepalive_timeout_ms": _PING_MS,
        "grpc.http2.ping_timeout_ms": _PING_MS,
        "grpc.keepalive_permit_without_calls": 1,
    }
    if streaming:
        options |= _PROMPT
    if tls is None:
        return api.insecure_channel(target, list(options.items()))
    if tls.server_name:
        options["grpc.default_authority"] = tls.server_name
    ca, cert, key = tls.read()
    credentials = grpc.ssl_channel_credentials(ca, key, cert)
    return api.secure_channel(target, credentials, list(options.items()))


def _bind(server: grpc.Server, address: str, tls: Tls | None) -> int:
    try:
        if tls is None:
            return server.add_insecure_port(address)
        ca, cert, key = tls.read()
        return server.add_secure_port(address, grpc.ssl_server_credentials([(key, cert)], ca, True))
    except RuntimeError:
        cause = "it is in use, or is not an address of this machine that this user may bind"
        raise UnavailableError(f"cannot listen on {address}: {cause}") from None


def _listen_on_path(server: grpc.Server, path: Path, tls: Tls | None) -> None:
    if len(os.fsencode(path)) > _MOST_PATH_BYTES:
        raise InputError(f"{path}: a socket's path may have at most {_MOST_PATH_BYTES} bytes")
    if set(str(path)) & set("%?#,"):
        raise InputError(f"{path}: a socket's path may not hold any of % ? # ,")
    if not path.parent.is_dir():
        raise InputError(f"{path.parent}: no such directory for the socket")
    # gRPC replaces any socket that it finds. The lock keeps two starting servers in order.
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(directory, fcntl.LOCK_EX)
        refuse_occupied(path)
        usual = os.umask(0o177)
        try:
            _bind(server, f"unix:{path}", tls)
        finally:
            os.umask(usual)
    finally:
        os.close(directory)


def refuse_occupied(path: Path) -> None:
    """Raises unless `path` is free, or is a socket on which nothing listens any more."""
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(path.lstat().st_mode):
        raise InputError(f"{path} exists and is not a socket")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:
            return
        except OSError as error:
            raise UnavailableError(f"{path} may belong to another server: {error}") from None
    raise UnavailableError(f"another server is listening on {path}")
