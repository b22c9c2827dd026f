"""The demo: a noisy neighbour without and then with the controller, and a change of route."""

import json
from contextlib import ExitStack
from pathlib import Path

from fairhose.client import DEFAULT_TIMEOUT_S, Client
from fairhose.controller.assembly import served_by
from fairhose.controller.settings import Settings
from fairhose.demo import messages, report, reroute
from fairhose.demo.terminal import Terminal
from fairhose.errors import UnavailableError
from fairhose.models.solvers import DEFAULT_SOLVER
from fairhose.results import Results
from fairhose.simulator.fluid.regimes import Controlled, Regime
from fairhose.simulator.fluid.simulation import simulate
from fairhose.simulator.lab.discovery import why_unavailable
from fairhose.simulator.lab.emulation import emulate, start_lab
from fairhose.simulator.private_server import server_beside, server_inside
from fairhose.simulator.record import Record
from fairhose.simulator.scenario.files import load_scenario
from fairhose.simulator.scenario.model import Scenario

SCENARIO = Path(__file__).with_name("noisy-neighbour.yaml")

_LOADING = "Loading the models (the first run also compiles their kernels)"

# The records and the measured message times of both runs, and the server's target.
_Played = tuple[dict[str, Record], dict[str, float], str]


def run_demo(out: Path, simulated: bool, terminal: Terminal) -> None:
    results = Results("demo", out, ("report.html", "summary.json"))
    results.check()
    scenario = load_scenario(SCENARIO)
    why_simulated = "--simulate was given" if simulated else why_unavailable()
    terminal.introduce(report.story(scenario), why_simulated)
    with ExitStack() as stack:
        play = _simulated if why_simulated else _emulated
        records, message_ms, server = play(scenario, terminal, stack)
        summary = report.summarise(scenario, records, message_ms, why_simulated)
        terminal.compare(report.rows(summary), summary["mode"])
        terminal.begin(reroute.TITLE + " (simulated)" * bool(why_simulated))
        try:
            summary["routing"] = reroute.play(server, bool(why_simulated), terminal.say)
        except UnavailableError as error:  # the first act's results still stand
            summary["routing_error"] = str(error)
            terminal.say(f"This act could not finish: {error}", "red")
    act = reroute.view(summary["routing"]) if "routing" in summary else None
    page = report.page(scenario, records, summary, act)
    results.save({"report.html": page, "summary.json": json.dumps(summary, indent=2) + "\n"})
    terminal.conclude(out / "report.html")


def _emulated(scenario: Scenario, terminal: Terminal, stack: ExitStack) -> _Played:
    """The server loads during the first run."""
    ready, records, message_ms = stack.enter_context(server_beside()), {}, {}
    flood_mbps = float(scenario.workloads[report.NEIGHBOUR].mbps[0])
    for run, solver in {"without": None, "with": DEFAULT_SOLVER}.items():
        terminal.begin(report.TITLES[run])
        server = None
        if solver:
            with terminal.waiting(_LOADING):
                server = ready()
        with terminal.waiting("Building the lab: switches, hosts, VMs and tunnels"):
            lab = start_lab(scenario, solver, server)
        with lab:
            with terminal.watching(scenario) as watch:
                record = Record.blank(scenario, solver or "none", "emulated")
                records[run] = emulate(scenario, lab, record, watch)
            with terminal.waiting("shop sends messages beside the flood"):
                message_ms[run] = messages.median_ms(lab, flood_mbps)
    return records, message_ms, ready()


def _simulated(scenario: Scenario, terminal: Terminal, stack: ExitStack) -> _Played:
    with terminal.waiting(_LOADING):
        server = stack.enter_context(server_inside())
    allocator = served_by(stack.enter_context(Client(server)), Settings(), DEFAULT_TIMEOUT_S)
    without, with_ = (
        Record.blank(scenario, name, "simulated") for name in ("none", DEFAULT_SOLVER)
    )
    runs = {
        "without": (Regime(scenario), without),
        "with": (Controlled(scenario, with_, allocator), with_),
    }
    for run, (regime, record) in runs.items():
        terminal.begin(f"{report.TITLES[run]} (simulated)")
        with terminal.watching(scenario) as watch:
            simulate(scenario, regime, record, watch)
    return {"without": without, "with": with_}, {}, server
