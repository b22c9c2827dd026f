"""The demo: a noisy neighbour without and then with the controller, and a change of route."""

import json
from contextlib import ExitStack
from pathlib import Path

from fairhose.allocation.answer import DEFAULT_SOLVER
from fairhose.client import Client
from fairhose.controller.inference import served_by
from fairhose.demo import messages, report, reroute
from fairhose.demo.terminal import Terminal
from fairhose.errors import UnavailableError
from fairhose.results import Results
from fairhose.simulator.fluid.regimes import Controlled, Regime
from fairhose.simulator.fluid.simulation import simulate
from fairhose.simulator.lab.discovery import why_unavailable
from fairhose.simulator.lab.emulation import emulate, start_lab
from fairhose.simulator.private_server import server_beside, server_inside
from fairhose.simulator.record import Mode, Record
from fairhose.simulator.scenario.files import load_scenario
from fairhose.simulator.scenario.model import Scenario

SCENARIO = Path(__file__).with_name("noisy-neighbour.yaml")

_REGIMES = {"without": "none", "with": DEFAULT_SOLVER}
_LOADING = "Loading the models (the first run also compiles their kernels)"


def run_demo(out: Path, simulated: bool, terminal: Terminal) -> None:
    results = Results("demo", out, ("report.html", "summary.json"))
    results.check()
    scenario = load_scenario(SCENARIO)
    why_simulated = "--simulate was given" if simulated else why_unavailable()
    terminal.introduce(report.description(scenario), why_simulated)
    mode: Mode = "simulated" if why_simulated else "emulated"
    records = {run: Record.blank(scenario, regime, mode) for run, regime in _REGIMES.items()}
    with ExitStack() as stack:
        fill = _simulate if why_simulated else _emulate
        server, message_ms = fill(scenario, records, terminal, stack)
        summary = report.summarise(scenario, records, message_ms, why_simulated)
        terminal.compare(report.rows(summary), mode)
        terminal.begin(reroute.TITLE + " (simulated)" * bool(why_simulated))
        try:
            summary["routing"] = reroute.run(server, bool(why_simulated), terminal.say)
        except UnavailableError as error:  # the first part's results still stand
            summary["routing_error"] = str(error)
            terminal.say(f"This part could not finish: {error}", "red")
    page = report.page(scenario, records, summary)
    results.save({"report.html": page, "summary.json": json.dumps(summary, indent=2) + "\n"})
    terminal.conclude(out / "report.html")


def _emulate(
    scenario: Scenario, records: dict[str, Record], terminal: Terminal, stack: ExitStack
) -> tuple[str, dict[str, float]]:
    """Fills in the records. Returns the server's target, and each run's message time in ms."""
    ready, message_ms = stack.enter_context(server_beside()), {}  # it loads during the first run
    flood_mbps = float(scenario.workloads[report.NEIGHBOUR].mbps[0])
    for run, record in records.items():
        terminal.begin(report.TITLES[run])
        solver = server = None
        if run == "with":
            with terminal.waiting(_LOADING):
                solver, server = record.regime, ready()
        with terminal.waiting("Building the lab: switches, hosts, VMs and tunnels"):
            lab = start_lab(scenario, solver, server)
        with lab:
            emulate(scenario, lab, record, terminal.watcher(scenario))
            with terminal.waiting("shop sends messages beside the flood"):
                message_ms[run] = messages.median_ms(lab, flood_mbps)
    return ready(), message_ms


def _simulate(
    scenario: Scenario, records: dict[str, Record], terminal: Terminal, stack: ExitStack
) -> tuple[str, dict[str, float]]:
    with terminal.waiting(_LOADING):
        server = stack.enter_context(server_inside())
    allocator = served_by(stack.enter_context(Client(server)))
    for run, record in records.items():
        terminal.begin(f"{report.TITLES[run]} (simulated)")
        regime = Controlled(scenario, record, allocator) if run == "with" else Regime(scenario)
        simulate(scenario, regime, record, terminal.watcher(scenario))
    return server, {}
