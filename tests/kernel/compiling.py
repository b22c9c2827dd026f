"""Fills numba's cache for the guest, by starting a server and a controller on this machine."""

import tempfile
from pathlib import Path

from fairhose.controller.assembly import Connections, assembled
from fairhose.controller.settings import Settings
from fairhose.server.hosting import serving

FABRIC = Path(__file__).parents[2] / "examples/routing.yaml"

if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(f"unix:{folder}/server.sock") as server,
        assembled(FABRIC, Settings(run_dir=Path(folder)), Connections(server)),
    ):
        pass
