"""Runs the trials of `fairhose bench host`, and prints their tables."""

import logging

from fairhose.benchmarks.host import link, pairs, rates
from fairhose.reports.terminal import say, show

MTUS = 1500, 9000

_LINK_MODES = {"none": "no fairhose", "fifo": "a plain queue", "colours": "drop precedence"}


def run(only: str | None) -> None:
    logging.disable(logging.WARNING)
    parts = {"limits": _limits, "speed": _speed, "link": _link, "pairs": _pairs}
    for name, part in parts.items():
        if only in (None, name):
            part()


def _limits() -> None:
    rows = [
        (mtu, f"{limit:,}", *(f"{mbps / limit - 1:+.1%}" for mbps in got))
        for mtu in MTUS
        for limit, *got in rates.under_limits(mtu)
    ]
    heads = "MTU", "limit, Mbit/s", "TCP", "UDP flood"
    show("What arrives, against the limit", heads, rows)


def _speed() -> None:
    rows = []
    for mtu in MTUS:
        paths = rates.without_a_limit(mtu)
        peers = paths["bare"], paths["segmenting chain"]
        rows += [(mtu, path, m / 1e3, *(m / peer for peer in peers)) for path, m in paths.items()]
    heads = "MTU", "path", "Gbit/s", "of bare", "of the chain"
    show("One TCP flow under a limit that does not bind", heads, rows, names=2)


def _link() -> None:
    rows = [
        (mtu, name, *(f"{mbps / link.MIN_MBPS:.0%}" for mbps in link.beside_a_flood(mtu, mode)))
        for mtu in MTUS
        for mode, name in _LINK_MODES.items()
    ]
    heads = "MTU", "link", "first second", "worst settled second"
    show("What a tenant gets of its minimum, beside a flood", heads, rows, names=2)


def _pairs() -> None:
    times = pairs.many_pairs()
    say(
        f"Reading {pairs.PAIRS:,} pairs takes {times.read_ms:.1f} ms, which is"
        f" {times.read_ms / times.tc_ms:.3f} of the {times.tc_ms:.0f} ms of `tc -s class show`."
    )
    say(
        f"Replacing {pairs.REPLACED:,} of them takes {times.replace_ms:.0f} ms,"
        f" and at the longest {times.longest_replace_ms:.0f} ms."
    )
    say(f"Starting from none, it had classes for them all after {times.first_s:.0f} s.")
