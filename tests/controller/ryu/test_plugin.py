"""When the end of the controller's process ends a user's manager."""

import os
import signal
import subprocess
from types import SimpleNamespace

import pytest

from fairhose.controller.ryu import plugin


class Enough(Exception):
    pass


@pytest.fixture
def signals(monkeypatch):
    sent, pauses = [], []

    def sleep(seconds):
        pauses.append(seconds)
        if len(pauses) == 3:
            raise Enough

    monkeypatch.setattr(os, "kill", lambda _, number: sent.append(number))
    monkeypatch.setattr(plugin.hub, "sleep", sleep)
    return sent


def supervise(first_status, later_status):
    child = subprocess.Popen(["sh", "-c", f"exit {first_status}"])
    later = ["sh", "-c", f"exit {later_status}"]
    plugin.Plugin._supervise(SimpleNamespace(_child=child, _command=later))


def test_a_bad_start_ends_the_manager(signals):
    supervise(2, 2)
    assert signals == [signal.SIGTERM]


def test_a_file_that_is_bad_at_a_restart_does_not(signals):
    with pytest.raises(Enough):
        supervise(1, 2)
    assert signals == []
