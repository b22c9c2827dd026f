"""What operators have set while the controller ran. It outlives restarts and reboots."""

import json
import logging
from dataclasses import dataclass, field
from pathlib import Path

from fairhose.errors import InputError, UnavailableError
from fairhose.fabric.model import Link
from fairhose.formats.text import canonical
from fairhose.saving import replace_file

log = logging.getLogger(__name__)

FILE_NAME = "overrides.json"


def state_dir_for(run_dir: Path) -> Path:
    """A reboot empties /run, so /run/NAME has its state in /var/lib/NAME, as under systemd."""
    folder = run_dir.resolve()
    return Path("/var/lib", folder.name) if folder.parent == Path("/run") else run_dir


@dataclass(frozen=True)
class Overrides:
    """By name. One that the fabric lacks has no effect until that name comes back."""

    path: Path
    link_mbps: dict[Link, float] = field(default_factory=dict)
    drained: frozenset[str] = frozenset()

    @classmethod
    def load(cls, state_dir: Path, run_dir: Path) -> "Overrides":
        """Format version 1 stood in the run folder. Such a file moves to the state folder."""
        path, earlier = state_dir / FILE_NAME, run_dir / FILE_NAME
        if path.exists():
            return cls(path, *_read(path))
        if not earlier.exists():
            return cls(path)
        overrides = cls(path, *_read(earlier))
        try:
            overrides.saved()
            earlier.unlink()
        except (UnavailableError, OSError) as error:
            log.warning("drains and link rates were not moved", extra={"error": str(error)})
        return overrides

    def saved(self) -> "Overrides":
        """Returns once they are on the disk. If that fails, the file is as it was."""
        rates = [[*link, mbps] for link, mbps in self.link_mbps.items()]
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            text = json.dumps({"link_mbps": rates, "drained": sorted(self.drained)})
            replace_file(self.path, text.encode())
        except OSError as error:
            cause = f"the controller cannot write {self.path}, in its --state-dir: {error.strerror}"
            raise UnavailableError(f"nothing was changed, because {cause}") from None
        return self


def _read(path: Path) -> tuple[dict[Link, float], frozenset[str]]:
    try:
        saved = json.loads(path.read_text())
        rates = {(canonical(a), canonical(b)): float(mbps) for a, b, mbps in saved["link_mbps"]}
        return rates, frozenset(map(canonical, saved["drained"]))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: damaged ({error}); delete it to start afresh") from None
