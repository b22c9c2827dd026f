"""Runs what opens ports where nothing else can be reached."""

import shutil
import subprocess
import sys

import pytest


def on_loopback_alone(*command):
    """Runs Python in a network namespace without other interfaces; its children end with it."""
    unshare = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child"]
    unshare += ["--mount-proc", "sh", "-c", 'ip link set lo up && GLOO_SOCKET_IFNAME=lo "$@"', "-"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"], check=False).returncode:
        pytest.skip("cannot make a network namespace")
    done = subprocess.run(
        [*unshare, sys.executable, *map(str, command)], capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
