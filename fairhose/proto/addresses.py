"""Default addresses. Whatever takes commands is a Unix socket that only its owner can open."""

import hashlib
import re
from pathlib import Path

from fairhose.errors import InputError
from fairhose.formats.text import canonical
from fairhose.proto.transport import host_and_port, is_loopback

RUN_DIR = Path("/run/fairhose")


def state_dir_for(run_dir: Path) -> Path:
    """A reboot empties /run, so /run/NAME has its state in /var/lib/NAME, as under systemd."""
    folder = run_dir.resolve()
    return Path("/var/lib", folder.name) if folder.parent == Path("/run") else run_dir


def control_socket(run_dir: Path = RUN_DIR) -> str:
    return f"unix:{run_dir}/controller.sock"


def openflow_socket(run_dir: Path = RUN_DIR) -> str:
    return f"unix:{run_dir}/openflow.sock"


def agent_socket(host: str, run_dir: Path = RUN_DIR) -> str:
    plain = re.fullmatch(r"[A-Za-z0-9_.-]{1,40}", host)
    name = host if plain else hashlib.sha256(canonical(host).encode()).hexdigest()[:16]
    return f"unix:{run_dir}/agent-{name}.sock"


def tcp_address(address: str, protected: bool) -> tuple[str, int]:
    """Where to listen. Beyond loopback it has to be `protected`, or declared to be."""
    host, port = host_and_port(address)
    if not (protected or is_loopback(host)):
        cause = "other machines could connect; pass --allow-insecure if that is meant"
        raise InputError(f"refusing to listen on {address} without TLS: {cause}")
    return host.strip("[]"), port
