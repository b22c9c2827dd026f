"""The heat map of links over time: a band for each link, or in a large fabric for each tier."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib import colors, image

from fairhose.reports.charts import MOST_POINTS, thinned
from fairhose.simulator.links import hops, link_names
from fairhose.simulator.record import Record
from fairhose.simulator.scenario.model import Scenario

SHADES = {0.0: "#f4f7fb", 0.5: "#8fbbe8", 0.9: "#2a6fc4", 0.97: "#1b4a8f", 1.0: "#e5402a"}
DOWN = "#16181d"

_MOST_NAMED_LINKS = 24
_ROWS_IN_A_TIER = 48
_UPWARD = ("hosts to leaves", "leaves to spines", "spines to core")
_DOWNWARD = ("core to spines", "spines to leaves", "leaves to hosts")


@dataclass(frozen=True, eq=False)
class HeatMap:
    bands: list[tuple[str, np.ndarray]]  # a label, and the links of its rows
    named: bool  # whether each band is one link

    @classmethod
    def of(cls, scenario: Scenario, records: Sequence[Record]) -> "HeatMap":
        """Links that are idle and up throughout are left out. All runs get the same rows."""
        along = hops(scenario.fabric.topology)
        load = sum(np.nan_to_num(record.utilisation, nan=1).mean(axis=0) for record in records)
        assert isinstance(load, np.ndarray)
        tiers = [np.arange(hop.start, hop.stop) - along[0].start for hop in along]
        tiers = [links[load[links] > 0] for links in tiers]
        if sum(map(len, tiers)) <= _MOST_NAMED_LINKS:
            names = link_names(scenario.fabric)
            links = np.concatenate(tiers)[:, None]
            return cls([(" \N{RIGHTWARDS ARROW} ".join(names[n[0]]), n) for n in links], True)
        half = len(along) // 2
        labelled = zip(_UPWARD[:half] + _DOWNWARD[-half:], tiers, strict=True)
        return cls([(name, n[np.argsort(-load[n])]) for name, n in labelled if len(n)], False)

    def picture(self, record: Record) -> str:
        """A data URL. Where links share a row, it shows the busiest, or one that is down."""
        over_time, rows = thinned(record.utilisation, MOST_POINTS).T, []
        height = 1 if self.named else _ROWS_IN_A_TIER
        for _, links in self.bands:
            starts = np.arange(height) * len(links) // height
            rows.append(np.maximum.reduceat(over_time[links], starts))
        shades = colors.LinearSegmentedColormap.from_list("load", list(SHADES.items()))
        png = io.BytesIO()
        shown = shades.with_extremes(bad=DOWN)
        image.imsave(png, np.concatenate(rows), 0, 1, shown, "png")
        return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
