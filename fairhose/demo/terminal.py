"""The demo as it shows in a terminal: one line a second, with the link drawn as a bar."""

import textwrap
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.status import Status
from rich.text import Text

from fairhose.demo.report import VICTIM, bottleneck_mbps, moments
from fairhose.formats.numbers import figure
from fairhose.reports.terminal import Rows, table
from fairhose.simulator.fluid.simulation import Watcher
from fairhose.simulator.record import Record
from fairhose.simulator.scenario.model import Scenario

_BAR_CELLS = 32
_COLOURS = ("dodger_blue2", "dark_orange")


class Terminal:
    def __init__(self, console: Console) -> None:
        self.console = console
        self.glyphs = "#=." if console.options.ascii_only else "█▒·"

    def say(self, text: str, style: str = "") -> None:
        """A line that is too long continues under its own indent."""
        for line in text.split("\n"):
            indent = " " * (len(line) - len(line.lstrip()))
            wrapped = textwrap.fill(line, min(self.console.width, 80), subsequent_indent=indent)
            self.console.print(Text(wrapped, style))

    def introduce(self, description: str, why_simulated: str | None) -> None:
        self.say("A noisy neighbour", "bold")
        self.say(description)
        if why_simulated:
            self.say(
                f"\nThis run is simulated, because {why_simulated}. The real control loop and "
                "gRPC server drive a fluid model of the network, and no packet is sent.",
                "yellow",
            )

    def begin(self, title: str) -> None:
        self.say(f"\n{title}", "bold")

    def waiting(self, what: str) -> Status:
        if not self.console.is_terminal:
            self.say(f"{what}...")
        return self.console.status(Text(what), spinner="line")

    def watcher(self, scenario: Scenario) -> Watcher:
        shop, batch = (tenant.name for tenant in scenario.fabric.tenants)
        link_mbps, each = bottleneck_mbps(scenario), scenario.steps_per_interval
        notes = {round(mark.at / scenario.step_s): mark.label for mark in moments(scenario)}
        head = Text.assemble(
            f"time  {f'the link, {link_mbps:g} Mbit/s':{_BAR_CELLS}}",
            (f"{self.glyphs[0]} {shop}".rjust(8), _COLOURS[0]),
            (f"{self.glyphs[1]} {batch}".rjust(9), _COLOURS[1]),
            "  shop RTT",
        )
        self.console.print(head, no_wrap=True)

        def watch(record: Record, step: int) -> None:
            if (step + 1) % each:
                return
            steps = slice(step + 1 - each, step + 1)
            mbps = record.tenants["throughput_mbps"][steps].mean(axis=0)
            rtts = [rtt for rtt in record.tenants["delay_ms"][steps, VICTIM] if not np.isnan(rtt)]
            line = Text.assemble(
                f"{(step + 1) * scenario.step_s:2.0f} s  ",
                self._bar(mbps / link_mbps),
                (f"{mbps[0]:8.1f}", _COLOURS[0]),
                (f"{mbps[1]:9.1f}", _COLOURS[1]),
                f"{figure(float(np.mean(rtts))) + ' ms' if rtts else '-':>10}",
                (f"  {notes[steps.start]}" if steps.start in notes else "", "bold"),
            )
            self.console.print(line, no_wrap=True)

        return watch

    def compare(self, rows: Rows, mode: str) -> None:
        heads = "", "without", "with fairhose"
        self.console.print("", table(f"During the flood ({mode})", heads, rows, names=1))

    def conclude(self, report: Path) -> None:
        link = report.resolve().as_uri()
        self.console.print(Text.assemble("\nThe report: ", (link, f"link {link}")), soft_wrap=True)

    def _bar(self, fractions: np.ndarray) -> Text:
        edges = np.rint(_BAR_CELLS * fractions.cumsum() / max(fractions.sum(), 1))
        cells = np.diff([0, *edges, _BAR_CELLS]).astype(int)
        parts = zip(self.glyphs, cells.tolist(), (*_COLOURS, "dim"), strict=True)
        return Text.assemble(*((glyph * count, style) for glyph, count, style in parts))
