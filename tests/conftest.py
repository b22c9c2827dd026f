import sys

import pytest

from fairhose.cli.main import main


@pytest.fixture
def fairhose(monkeypatch, capsys):
    """Runs a command in this process, checks its exit status, and returns what it printed."""

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["fairhose", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed

    return run
