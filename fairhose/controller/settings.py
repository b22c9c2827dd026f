"""How a controller runs, and where its sockets are unless it is told otherwise."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

from fairhose.allocation.answer import DEFAULT_SOLVER, Objective, checked_objective
from fairhose.allocation.checks import checked_topology
from fairhose.controller.devices.pipeline import TABLES, Layout
from fairhose.controller.loop import Policy
from fairhose.errors import InputError, errors_at
from fairhose.fabric.admission import admit
from fairhose.fabric.files import load_fabric
from fairhose.fabric.model import Fabric
from fairhose.fabric.propagation import unreachable_objectives
from fairhose.proto.addresses import RUN_DIR, agent_socket

log = logging.getLogger(__name__)

Enforcement = Literal["both", "shapers", "meters", "none"]

LEASE_INTERVALS = 2.5  # one lost interval passes, and a minimum is back within three


@dataclass(frozen=True)
class Settings:
    interval_s: float = 1.0
    objective: Objective = "fair"
    solver: str = DEFAULT_SOLVER
    enforce: Enforcement = "both"
    observe_only: bool = False
    first_table: int = 0
    next_table: int | None = None
    run_dir: Path = RUN_DIR
    reroute: bool = True  # whether to look for better routes unasked
    emulated: bool = False  # in the lab, whose links have defaults of their own
    state_dir: Path | None = None  # by default it follows from `run_dir`

    def __post_init__(self) -> None:
        checked_objective(self.objective)
        if self.enforce not in get_args(Enforcement):
            raise InputError(f"enforce is {self.enforce!r}; choose both, shapers, meters or none")
        if not 0.2 <= self.interval_s <= 60:
            raise InputError(f"the interval is {self.interval_s} s, but must be from 0.2 to 60 s")
        last = self.first_table + TABLES - 1
        if self.first_table < 0 or last > 253:
            raise InputError(f"the first table must be from 0 to {254 - TABLES}")
        if self.next_table is not None and not last < self.next_table <= 253:
            raise InputError(
                f"fairhose uses tables up to {last}; the next must be from there to 253"
            )

    @property
    def routed(self) -> bool:
        return self.next_table is None

    @property
    def metered(self) -> bool:
        return self.enforce in ("both", "meters")

    @property
    def shaped(self) -> bool:
        return self.enforce in ("both", "shapers")

    @property
    def layout(self) -> Layout:
        return Layout(self.first_table, self.next_table, self.enforce != "none", self.shaped)

    @property
    def policy(self) -> Policy:
        return Policy(self.objective, routed=self.routed)

    @property
    def lease_s(self) -> float:
        return LEASE_INTERVALS * self.interval_s

    @property
    def stage_timeout_s(self) -> float:
        """Reading, allocating and installing can each time out, and the interval still holds."""
        return 0.3 * self.interval_s

    def completed(self, fabric: Fabric) -> Fabric:
        """The fabric, with what its file leaves unsaid about the switches."""
        return fabric.in_lab(self.shaped) if self.emulated else fabric

    def load_fabric(self, path: Path) -> Fabric:
        """Also refuses a fabric that this controller could not serve."""
        fabric = load_fabric(path)
        with errors_at(path):
            checked_topology(fabric.topology)
        if not self.routed:
            evenly = replace(fabric, topology=fabric.topology.evenly_used())
            admit(evenly, f"{path}: with --next-table, which takes traffic to spread evenly")
        for cause in unreachable_objectives(fabric):
            log.warning("a delay objective cannot be met", extra={"cause": cause})
        return fabric

    def policy_for(self, fabric: Fabric) -> Policy:
        """Only the agents colour packets."""
        return replace(self.policy, coloured=self.shaped and bool(fabric.queues.drop_precedence))

    def agent_target(self, fabric: Fabric, host: str) -> str:
        return fabric.given.switches.get(host, {}).get("agent") or agent_socket(host, self.run_dir)
