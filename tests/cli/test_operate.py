"""What the controller and the agent refuse to start with. None of it needs root."""

import subprocess
import sys
from pathlib import Path

import pytest

FABRIC = Path(__file__).parents[2] / "examples/fabric.yaml"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["controller", "--openflow", "192.0.2.1:6653"], "without TLS"),
        (["controller", "--openflow", "127.0.0.1:6653"], "any user could pose as a switch"),
        (["controller", "--metrics", "192.0.2.1:9464"], "without TLS"),
        (["controller", "--tls-ca", "ca.pem"], "needs all of"),
        (["controller", "--next-table", "2"], "uses tables up to 3"),
        (["controller", "--interval", "nan"], "from 0.2 to 60"),
        (["controller", "--solver", "gnm"], "did you mean 'gnn'"),
        (["controller", "--solver", "lp"], "needs --objective throughput"),
        (["agent", "--host", "host1", "--listen", "127.0.0.1:50052"], "any user could set"),
        (["agent", "--host", "host9"], "unknown host 'host9'"),
    ],
)
def test_a_bad_start_ends_with_status_2_and_the_cause(tmp_path_factory, words, cause):
    folder = ["--run-dir", tmp_path_factory.mktemp("run")] if words[0] == "controller" else []
    command = [sys.executable, "-m", "fairhose", *words, FABRIC, *folder]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 2
    assert cause in done.stderr
    assert len(done.stderr.splitlines()) == 1
