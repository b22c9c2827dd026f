"""A private `fairhose serve` for the length of an experiment."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from fairhose.client import Client
from fairhose.errors import UnavailableError


@contextmanager
def server_inside() -> Iterator[str]:
    """Yields the target of a server in this process. It works on any system."""
    from fairhose.server.hosting import serving  # loads torch, which takes seconds

    with tempfile.TemporaryDirectory() as folder, serving(f"unix:{folder}/server.sock") as target:
        yield target


@contextmanager
def server_beside() -> Iterator[Callable[[], str]]:
    """`server_process`, for a caller that needs only the target."""
    with server_process() as (_, ready):
        yield ready


@contextmanager
def server_process() -> Iterator[tuple[subprocess.Popen[bytes], Callable[[], str]]]:
    """Starts a server in a process of its own, which ends with this one even after SIGKILL.

    Yields the process, and a function that waits until the server is ready and returns its target.
    """
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        target = f"unix:{folder}/server.sock"
        command = ["setpriv", "--pdeathsig", "KILL", sys.executable, "-P", "-m", "fairhose"]
        server = subprocess.Popen([*command, "serve", "--listen", target], stdout=log, stderr=log)

        def ready() -> str:
            while server.poll() is None:
                with Client(target) as client, suppress(UnavailableError):
                    client.wait_ready(0.5)
                    return target
            log.seek(0)
            raise UnavailableError(f"the server did not start: {log.read()[-2000:]}")

        try:
            yield server, ready
        finally:
            server.kill()
            server.wait()
