"""The heat map of links over time: a band for each link, or in a large fabric for each tier."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from fairhose.reports.charts import WIDTH_INCHES, thinned
from fairhose.reports.drawing import LINK_DOWN, LOAD_SHADES, TOOLTIP
from fairhose.simulator.links import hops, link_names
from fairhose.simulator.record import Record
from fairhose.simulator.scenario.model import Scenario

_MOST_NAMED_LINKS = 24
_ROWS_IN_A_TIER = 48
_LONGEST_LABEL = 30
_UPWARD = ("hosts to leaves", "leaves to spines", "spines to core")
_DOWNWARD = ("core to spines", "spines to leaves", "leaves to hosts")


@dataclass(frozen=True, eq=False)
class HeatMap:
    record: Record
    bands: list[tuple[str, np.ndarray]]  # a label, and the links of its rows
    named: bool  # whether each band is one link

    def draw(self, figure: Figure) -> None:
        """Where links share a row, it shows the busiest, or one that is down."""
        over_time, rows = thinned(self.record.utilisation).T, []
        height, points = (1, 15) if self.named else (_ROWS_IN_A_TIER, _ROWS_IN_A_TIER)
        for _, links in self.bands:
            starts = np.arange(height) * len(links) // height
            rows.append(np.maximum.reduceat(over_time[links], starts))
        inches = WIDTH_INCHES, (points * len(rows) + 24) / 72
        figure.set(size_inches=inches, layout_engine="constrained")
        axes, end_s = figure.add_subplot(), len(self.record.utilisation) * self.record.step_s
        shades = LinearSegmentedColormap.from_list("load", list(LOAD_SHADES.items()))
        pixels = shades.with_extremes(bad=LINK_DOWN)(np.concatenate(rows))
        extent = 0, end_s, len(rows) - 0.5, -0.5
        axes.imshow(pixels, extent=extent, aspect="auto", interpolation="none")
        axes.grid(False)
        axes.xaxis.set(ticks=[0, end_s / 2, end_s], major_formatter="{x:g} s")
        names = [name for name, _ in self.bands]
        cut = [n if len(n) <= _LONGEST_LABEL else n[:_LONGEST_LABEL] + "…" for n in names]
        ticks = axes.set_yticks(range(len(cut)), cut, parse_math=False)
        for tick, name in zip(ticks, names, strict=True):
            tick.set_gid(TOOLTIP + name)


def heat_maps(scenario: Scenario, records: Sequence[Record]) -> list[HeatMap]:
    """One for each run, with the same rows. Links that are always idle and up are left out."""
    along = hops(scenario.fabric.topology)
    load = np.sum([np.nan_to_num(r.utilisation, nan=1).mean(axis=0) for r in records], axis=0)
    tiers = [np.arange(hop.start, hop.stop) - along[0].start for hop in along]
    tiers = [links[load[links] > 0] for links in tiers]
    if named := sum(map(len, tiers)) <= _MOST_NAMED_LINKS:
        names = link_names(scenario.fabric)
        bands = [(" → ".join(names[n[0]]), n) for n in np.concatenate(tiers)[:, None]]
    else:
        half = len(along) // 2
        labelled = zip(_UPWARD[:half] + _DOWNWARD[-half:], tiers, strict=True)
        bands = [(name, n[np.argsort(-load[n])]) for name, n in labelled if len(n)]
    return [HeatMap(record, bands, named) for record in records if bands]
