"""Default addresses. Whatever takes commands is a Unix socket that only its owner can open."""

import hashlib
import re
from pathlib import Path

from fairhose.formats.text import canonical

RUN_DIR = Path("/run/fairhose")


def control_socket(run_dir: Path = RUN_DIR) -> str:
    return f"unix:{run_dir}/controller.sock"


def openflow_socket(run_dir: Path = RUN_DIR) -> str:
    return f"unix:{run_dir}/openflow.sock"


def agent_socket(host: str, run_dir: Path = RUN_DIR) -> str:
    plain = re.fullmatch(r"[A-Za-z0-9_.-]{1,40}", host)
    name = host if plain else hashlib.sha256(canonical(host).encode()).hexdigest()[:16]
    return f"unix:{run_dir}/agent-{name}.sock"
