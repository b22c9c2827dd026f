import numpy as np
import pytest
from matplotlib.figure import Figure

from fairhose.reports import drawing
from fairhose.reports.charts import Chart, Line, Mark, thinned


def axes_of(chart):
    figure = Figure()
    chart.draw(figure)
    return figure.axes[0]


def test_a_value_is_level_across_its_step_and_an_unknown_one_leaves_a_gap():
    [line] = axes_of(Chart("", "", 6, [Line("a", np.array([1, np.nan, 3]), 0)])).lines
    np.testing.assert_array_equal(line.get_xdata(), [0, 2, 2, 4, 4, 6])
    np.testing.assert_array_equal(line.get_ydata(), [1, 1, np.nan, np.nan, 3, 3])


@pytest.mark.parametrize(
    ("value", "rest", "top"),
    [(np.nan, {}, 1), (20.5, {}, 20), (1, {"reach": 38}, 40), (1, {"levels": [Mark(3, "")]}, 3)],
)
def test_the_axis_ends_at_a_round_number_that_covers_the_chart(value, rest, top):
    chart = Chart("", "", 1, [Line("a", np.array([value]), 0)], **rest)
    assert axes_of(chart).get_ylim() == pytest.approx((0, top))


def test_thinning_takes_the_mean_of_the_known_values():
    values = np.tile([1, 3, np.nan], 300)
    values[:3] = np.nan
    np.testing.assert_array_equal(thinned(values), [np.nan] + [2] * 299)


@pytest.mark.parametrize(
    ("kind", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")]
)
def test_a_chart_can_be_a_file(kind, start):
    chart = Chart("", "", 1, [Line("a", np.ones(2), 0, "area")], [Mark(0.5, "b")])
    assert drawing.file_bytes(chart.draw, kind).startswith(start)
