"""Running programs in the lab's network namespaces. No command passes through a shell."""

import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from fairhose.errors import UnavailableError

NAMESPACES = Path("/run/netns")


def entering(namespace: str | None) -> list[str]:
    """The prefix of a command. None is the namespace of the leaves and spines."""
    return ["nsenter", f"--net={NAMESPACES / namespace}"] if namespace else []


def run(
    command: Sequence[object],
    namespace: str | None = None,
    text: str | None = None,
    environment: Mapping[str, str] | None = None,
) -> str:
    words = [*entering(namespace), *map(str, command)]
    done = subprocess.run(words, input=text, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise UnavailableError(f"{command[0]} failed in the lab: {' '.join(done.stderr.split())}")
    return done.stdout


def batch(program: str, lines: Iterable[str], namespace: str | None = None) -> None:
    """Lines for `ip` or `tc`."""
    run([program, "-batch", "-"], namespace, "".join(line + "\n" for line in lines))
