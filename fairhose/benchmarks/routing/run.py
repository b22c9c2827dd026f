"""The three parts in turn, or the scores of stored measurements."""

import json
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import get_args

from fairhose.benchmarks.isolation import report
from fairhose.benchmarks.routing import delays, scale, trials
from fairhose.benchmarks.routing.scores import print_scores
from fairhose.demo import reroute
from fairhose.errors import InputError, UnavailableError
from fairhose.reports.terminal import say
from fairhose.results import Results
from fairhose.simulator.lab.discovery import why_unavailable
from fairhose.simulator.private_server import server_beside

_FILE = "measurements.json"


def run(only: str | None, out: Path, seed: int, rescore: Path | None) -> None:
    if rescore:
        if only:
            raise InputError("--rescore measures nothing, so it does not go with --only")
        print_scores(delays.load_measurements(rescore), str(rescore))
        return
    results, measured = Results("bench routing", out, (_FILE,)), delays.Measurements(1, seed, [])
    if only in (None, "delays"):
        results.check()
    if only != "scale" and (reason := why_unavailable()):
        raise UnavailableError(reason)
    with server_beside() as ready, results.growing(say) as files:
        server = ready()
        if only in (None, "scale"):
            report("the gate beside the loop, 288 hosts", scale.beside_the_loop(server))
        if only in (None, "trials"):
            report("two heavy pairs on one spine", trials.separation(server))
            report("one minimum of 15", trials.unpinnable(server, 1, 15))
            report("three minimums of 6", trials.unpinnable(server, 3, 6))
            report("a link fails", trials.failover(server))
            report("a harmful proposal", reroute.veto(reroute.run(server, False, lambda _: None)))
        if only in (None, "delays"):
            for kind, scheduler in product(get_args(delays.Kind), delays.SCHEDULERS):
                measured.series.append(delays.measure(server, kind, scheduler, seed))
                files[_FILE] = json.dumps(asdict(measured), separators=(",", ":")) + "\n"
                say(f"{len(measured.series[-1].runs)} combinations of {kind} traffic")
    if measured.series:
        print_scores(measured, str(out / _FILE))
