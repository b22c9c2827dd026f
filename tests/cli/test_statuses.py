"""Status 2 means bad input, and tells systemd not to restart a service."""

import errno
import os
from pathlib import Path

SCENARIO = Path(__file__).parents[2] / "examples/scenarios/noisy-neighbour.yaml"


def test_a_full_disk_is_not_bad_input(fairhose, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    printed = fairhose("simulate", SCENARIO, "--compare", "none", "--out", tmp_path, status=1)
    assert "No space left on device" in printed.err
    assert not any(tmp_path.iterdir())
