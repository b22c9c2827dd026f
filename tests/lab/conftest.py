"""Lab tests need root. Elsewhere they are skipped, but never in CI."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack

import pytest

from fairhose.client import Client
from fairhose.simulator.lab.discovery import why_unavailable
from fairhose.simulator.lab.handle import Lab
from fairhose.simulator.lab.traffic import Traffic


@pytest.fixture(scope="session", autouse=True)
def _lab_can_run():
    if reason := why_unavailable():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def lab_server():
    """One `fairhose serve` for all labs, which saves each of them loading the models."""
    with tempfile.TemporaryDirectory() as folder:
        target = f"unix:{folder}/server.sock"
        command = ["setpriv", "--pdeathsig", "TERM", sys.executable, "-m", "fairhose", "serve"]
        with subprocess.Popen([*command, "--listen", target]) as server:
            try:
                with Client(target) as client:
                    client.wait_ready(300)
                yield target
            finally:
                server.terminate()


@pytest.fixture
def start_lab(lab_server):
    """Starts labs that end with the test. Each comes with a Traffic."""
    with ExitStack() as stack:

        def start(text, **options):
            lab = stack.enter_context(Lab.start(text, **{"server": lab_server} | options))
            return lab, stack.enter_context(Traffic(lab))

        yield start
