"""What operators have set while the controller ran. It is kept across restarts."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from fairhose.errors import InputError
from fairhose.fabric.model import Link


@dataclass
class Overrides:
    path: Path
    link_mbps: dict[Link, float] = field(default_factory=dict)
    drained: list[str] = field(default_factory=list)

    @classmethod
    def load(cls, path: Path) -> "Overrides":
        if not path.exists():
            return cls(path)
        try:
            saved = json.loads(path.read_text())
            rates = {(lower, upper): float(mbps) for lower, upper, mbps in saved["link_mbps"]}
            return cls(path, rates, list(saved["drained"]))
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path}: damaged ({error}); delete it to start afresh") from None

    def save(self) -> None:
        rates = [[*link, mbps] for link, mbps in self.link_mbps.items()]
        draft = self.path.with_suffix(".new")
        draft.write_text(json.dumps({"link_mbps": rates, "drained": self.drained}))
        draft.replace(self.path)
