"""Waits for processes that a test started, directly or not, to end."""

import os
import signal
import time

from fairhose.benchmarks.processes import live_processes


def wait_until_ended(pids, timeout_s=60):
    """A zombie has ended. Those that have not ended in time are killed, and fail the test."""
    deadline = time.monotonic() + timeout_s
    while alive := set(pids) & live_processes().keys():
        if time.monotonic() > deadline:
            for pid in alive:
                os.kill(pid, signal.SIGKILL)
            raise AssertionError(f"processes {alive} were left running")
        time.sleep(0.05)
