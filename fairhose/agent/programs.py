"""Running the host's networking programs. No command passes through a shell."""

import subprocess
from collections.abc import Iterable

from fairhose.errors import UnavailableError


def run(*words: str, text: str | None = None, check: bool = True) -> str:
    try:
        done = subprocess.run(words, input=text, capture_output=True, text=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnavailableError(f"cannot run {words[0]}: {error}") from None
    if check and done.returncode:
        raise UnavailableError(f"{words[0]}: {' '.join(done.stderr.split())[:300]}")
    return done.stdout


def batch(program: str, lines: Iterable[str], check: bool = True) -> str:
    """Lines for `ip` or `tc`, which goes on after one of them fails."""
    text = "".join(line + "\n" for line in lines)
    return run(program, "-force", "-batch", "-", text=text, check=check) if text else ""
