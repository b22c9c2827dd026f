"""Changes of route that need approval, beside the loop and never delaying it."""

from typing import Any

from fairhose.controller.loop import State
from fairhose.fabric.model import Fabric


class Steering:
    """The loop's thread calls these methods, and none of them may block."""

    def before_plan(self, fabric: Fabric, state: State, now_s: float) -> State:
        """Takes the state with this interval's estimates; returns it with approved changes."""
        return state

    def after_plan(self, fabric: Fabric, before: State, after: State, now_s: float) -> None:
        """Sees each new plan, and what it was made from."""

    def recent(self) -> list[dict[str, Any]]:
        """The latest decisions, oldest first, as JSON."""
        return []
