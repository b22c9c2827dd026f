"""The picture of a delay model's predictions against their labels."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure

from fairhose.models.delay.scores import Scores
from fairhose.reports.drawing import FAINT, file_bytes

_MOST_POINTS = 50_000


def picture(scores: Scores, title: str, file_format: str) -> bytes:
    return file_bytes(partial(_draw, scores, title), file_format, dpi=110)


def _draw(scores: Scores, title: str, figure: Figure) -> None:
    shown = np.random.default_rng(0).permutation(len(scores.real))[:_MOST_POINTS]
    real, predicted, load = scores.real[shown], scores.predicted[shown], scores.load[shown]
    figure.set(size_inches=(6.4, 5.2), layout_engine="constrained")
    axes = figure.add_subplot(xscale="log", yscale="log", aspect="equal")
    span = [scores.real.min(), scores.real.max()]
    axes.plot(span, span, color=FAINT, linewidth=0.8, zorder=1)
    points = axes.scatter(real, predicted, c=load, s=3, vmin=0, vmax=1.5, lw=0, rasterized=True)
    figure.colorbar(points, label="offered load of the path's busiest link", extend="max")
    axes.set(xlabel="labelled delay", ylabel="predicted delay")
    axes.set_title(f"{title}\nMAPE {scores.mape:.2%}, median {scores.median:.2%}", parse_math=False)
