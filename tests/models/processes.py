"""Waits for processes that a test started, directly or not, to end."""

import os
import signal
import time
from pathlib import Path


def wait_until_ended(pids, timeout_s=60):
    """A zombie has ended. Those that have not ended in time are killed, and fail the test."""
    deadline = time.monotonic() + timeout_s
    while alive := [pid for pid in pids if _state(pid) not in ("", "Z")]:
        if time.monotonic() > deadline:
            for pid in alive:
                os.kill(pid, signal.SIGKILL)
            raise AssertionError(f"processes {alive} were left running")
        time.sleep(0.05)


def _state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return ""
