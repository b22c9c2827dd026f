"""The lab's commands, as far as they go without a lab."""

import json
import os
import signal

import pytest

from fairhose.controller.api.remote import Remote
from fairhose.simulator.lab import handle


@pytest.mark.parametrize(
    ("words", "program"),
    [
        ("-- df -h", "df -h"),
        ("df -h", "df -h"),
        ("ls -lh --lab other", "ls -lh"),
        ("-- df --help", "df --help"),
    ],
)
def test_exec_leaves_a_programs_options_to_it(fairhose, monkeypatch, words, program):
    started = []
    monkeypatch.setattr(handle.Lab, "__init__", lambda *_: None)
    monkeypatch.setattr(handle.Lab, "command", lambda _, vm, command: [vm, *command])
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(os, "execvp", lambda _, command: started.append(command))
    assert not fairhose("lab", "exec", "shop-1", *words.split()).out
    assert started == [["shop-1", *program.split()]]


def test_exec_shows_its_help_until_a_program_is_named(fairhose):
    assert fairhose("lab", "exec", "shop-1", "-h").out == fairhose("lab", "exec", "--help").out


def test_status_asks_the_controller_of_the_named_lab(fairhose, monkeypatch):
    monkeypatch.setattr(handle, "find_pid", {"second": 77}.get)
    monkeypatch.setattr(Remote, "status", lambda remote: {"at": remote.target})
    printed = fairhose("lab", "status", "--json", "--lab", "second").out
    assert json.loads(printed)["at"].startswith("unix:/proc/77/root/")


def test_status_says_when_no_such_lab_runs(fairhose):
    assert "no lab named 'absent'" in fairhose("lab", "status", "--lab=absent", status=1).err
