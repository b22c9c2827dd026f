"""The demo's second part: a hot spine, a harmful proposal rejected, and a good change applied."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fairhose.controller.routing.changes import Move
from fairhose.demo.reroute_networks import PAIRS, VOICE_MBPS, Reading, Testbed, start
from fairhose.errors import UnavailableError
from fairhose.reports.charts import Chart, Line, Mark

SPINE_MBPS, OBJECTIVE_MS = 5, 3  # as in hot-spine.yaml
TITLE = "A hot spine"
DESCRIPTION = (
    f"Three spines carry {SPINE_MBPS} Mbit/s each. backup and batch send all the TCP they can, and "
    f"both are on spine3. voice sends {VOICE_MBPS} Mbit/s of UDP over spine1, with a delay "
    f"objective of {OBJECTIVE_MS} ms. spine2 is idle."
)
HARMFUL: Move = ("host1", "host3", "spine1")

_WARM_UP_S, _SETTLE_S, _SPAN_S = 3, 1, 3
_FORCED_SPAN_S = 6  # the mean wait on a link that is nearly full settles slowly
_BEFORE, _AFTER = 0, 1
_SEEN = {"simulated": "simulated", "emulated": "measured"}


def run(server: str, simulated: bool, say: Callable[[str], None]) -> dict[str, Any]:
    """Tells what happens as it happens, and returns it as JSON."""
    say(DESCRIPTION)
    mode = "simulated" if simulated else "emulated"
    with start(server, simulated) as testbed:
        trial = _Trial(testbed, say, _SEEN[mode])
        hot = testbed.measure(_WARM_UP_S, _WARM_UP_S + _SPAN_S)
        harmful = trial.propose("An operator proposes to move backup to voice's spine", [HARMFUL])
        if harmful["verdict"] != "rejected":
            raise UnavailableError(f"the gate let the harmful proposal pass: {harmful['reason']}")
        trial.compare("The hot spine, which stays as it is", harmful, _BEFORE, hot)

        good = trial.propose("The controller is asked for a better placement", [])
        trial.compare("After the controller's change", good, _AFTER, trial.watch(_SPAN_S))

        trial.propose("To check the gate, the operator's proposal is forced", [HARMFUL], True)
        trial.compare("With the operator's proposal", harmful, _AFTER, trial.watch(_FORCED_SPAN_S))
        seconds = [_rounded(testbed.measure(s, s + 1)) for s in range(int(testbed.now_s() - 0.6))]
    return {
        "mode": mode,
        "voice_objective_ms": OBJECTIVE_MS,
        "decisions": trial.decisions,
        "routings": trial.routings,
        "each_second": {
            "mbps": {tenant: [second["mbps"][tenant] for second in seconds] for tenant in PAIRS},
            "voice_delay_ms": [second["voice_delay_ms"] for second in seconds],
        },
    }


def veto(result: dict[str, Any]) -> dict[str, float]:
    """voice's delay without and with the proposal that the gate rejected."""
    _, good, forced = result["routings"]
    return {"objective_ms": result["voice_objective_ms"]} | {
        f"{side}_{name}_ms": routing[side]["voice_delay_ms"] or np.nan
        for name, routing in (("without", good), ("with", forced))
        for side in ("predicted", "found")
    }


def view(result: dict[str, Any]) -> dict[str, Any]:
    """What `templates/reroute.html` shows."""
    rates, delays = result["each_second"]["mbps"], result["each_second"]["voice_delay_ms"]
    colour = {name: number for number, name in enumerate(rates)}
    moments = [Mark(decision["at_s"], decision["verdict"]) for decision in result["decisions"][1:]]

    predicted = np.full(len(delays), np.nan)
    starts_s = [0, *(round(mark.at) for mark in moments)]
    for start_s, routing in zip(starts_s, result["routings"], strict=True):
        predicted[start_s:] = routing["predicted"]["voice_delay_ms"]
    seen = _SEEN[result["mode"]]
    found = Line(seen, np.array(delays, float), colour["voice"])
    delay_lines = [found, Line("predicted", predicted, len(colour), "dashed")]
    rate_lines = [Line(name, np.array(mbps), colour[name]) for name, mbps in rates.items()]
    objective = [Mark(result["voice_objective_ms"], "objective")]
    charts = [
        Chart("Throughput", "Mbit/s", len(delays), rate_lines, moments),
        Chart("voice's one-way delay", "ms", len(delays), delay_lines, moments, objective),
    ]
    return result | {"title": TITLE, "description": DESCRIPTION, "seen": seen, "charts": charts}


class _Trial:
    def __init__(self, testbed: Testbed, say: Callable[[str], None], seen: str) -> None:
        self.testbed, self.say, self.seen = testbed, say, seen
        self.decisions: list[dict[str, Any]] = []
        self.routings: list[dict[str, Any]] = []

    def propose(self, event: str, moves: Sequence[Move], force: bool = False) -> dict[str, Any]:
        self.say(f"\n{event}.")
        answer = self.testbed.propose(moves, force)
        if not answer or not answer[-1]["tenants"]:
            cause = answer[-1]["reason"] if answer else "it found no candidate"
            raise UnavailableError(f"the gate made no prediction: {cause}")
        told = {key: answer[-1][key] for key in ("change", "verdict", "reason")}
        self.decisions.append({"at_s": round(self.testbed.now_s(), 1), "event": event} | told)
        self.say("  {change}\n  {verdict}: {reason}".format_map(told))
        return answer[-1]

    def watch(self, span_s: float) -> Reading:
        since_s = self.testbed.now_s() + _SETTLE_S
        return self.testbed.measure(since_s, since_s + span_s)

    def compare(self, name: str, decision: dict[str, Any], side: int, found: Reading) -> None:
        tenants = decision["tenants"]
        predicted = [tenants[t]["mbps"][side] for t in PAIRS], tenants["voice"]["delay_ms"][side]
        routing = {"name": name, "predicted": _rounded(predicted), "found": _rounded(found)}
        self.routings.append(routing)
        self.say(f"\n  {name:40}{'backup':>7}{'batch':>7}{'':9}voice")
        for label, (mbps, delay_ms) in ("predicted", predicted), (self.seen, found):
            delay = "-" if delay_ms is None else f"{delay_ms:.2f}"
            self.say(f"    {label:38}{mbps[0]:7.2f}{mbps[1]:7.2f} Mbit/s{delay:>7} ms")


def _rounded(reading: Reading) -> dict[str, Any]:
    mbps, delay_ms = reading
    rates = {tenant: round(value, 3) for tenant, value in zip(PAIRS, mbps, strict=True)}
    return {"mbps": rates, "voice_delay_ms": delay_ms and round(delay_ms, 3)}
