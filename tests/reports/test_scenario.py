import re
import subprocess
import sys
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path

import matplotlib
import numpy as np
import pytest

from fairhose.reports.scenario import page
from fairhose.simulator.comparison.runs import simulated
from fairhose.simulator.record import Record
from fairhose.simulator.scenario.files import load_scenario

NOISY = Path(__file__).parents[2] / "examples/scenarios/noisy-neighbour.yaml"


class Parsed(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.ids, self.texts = Counter(), [], []
        self.feed(markup)

    def handle_starttag(self, tag, attrs):
        self.tags[tag] += 1
        self.ids += [value for key, value in attrs if key == "id"]

    def handle_data(self, data):
        if data.strip():
            self.texts.append((self.lasttag, data.strip()))


def report(path=NOISY):
    scenario = load_scenario(path)
    return page(scenario, [simulated(scenario, regime) for regime in ("none", "oracle")])


def renamed(tmp_path, tenant, host):
    text = NOISY.read_text().replace(" shop:", f" '{tenant}':").replace(": shop,", f": '{tenant}',")
    (tmp_path / "odd.yaml").write_text(text.replace("host1", f"'{host}'"), encoding="utf-8")
    return Parsed(report(tmp_path / "odd.yaml"))


@pytest.fixture(scope="module")
def usual():
    return report()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name", ["$a$ $\\b$", "_hidden", '"><g id="x"></svg>&amp;', "租户 किराया", '<path d="1.234"']
)
def test_names_stay_text(tmp_path, capfd, caplog, usual, name):
    shown = renamed(tmp_path, f"{name}t", f"{name}h"[:22])
    assert shown.tags == Parsed(usual).tags
    assert ("i", f"{name}t") in shown.texts, "the legend, after its sample of the line"
    assert ("title", f"{name}t") in shown.texts, "the line's tooltip"
    assert ("text", f"{name}h"[:22] + " → leaf1") in shown.texts, "the heat map"
    assert (capfd.readouterr().err, caplog.text) == ("", "")


@pytest.mark.filterwarnings("error")
def test_a_long_link_name_is_cut_and_shown_in_full_on_hover(tmp_path):
    shown = renamed(tmp_path, "shop", "W" * 128)
    assert ("text", "W" * 30 + "…") in shown.texts
    assert ("title", "W" * 128 + " → leaf1") in shown.texts


def test_figures_share_no_id_and_every_reference_has_its_target(usual):
    ids = Parsed(usual).ids
    assert len(ids) == len(set(ids))
    figures = re.findall(r"<svg.*?</svg>", usual, re.S)
    assert len(figures) == 6 + 2 + 2
    for svg in figures:
        assert set() < set(re.findall(r"url\(#(\w+)\)", svg)) <= set(Parsed(svg).ids)


def test_a_run_gives_the_same_bytes_whatever_the_users_matplotlib_settings(usual):
    with matplotlib.rc_context({"font.size": 30, "svg.image_inline": False}):
        assert report() == usual
        assert matplotlib.rcParams["font.size"] == 30


def test_the_longest_run_gives_a_small_page():
    scenario, rng = (
        load_scenario(NOISY, {"duration": "50000s", "step": "500ms"}),
        np.random.default_rng(0),
    )
    assert scenario.steps == 100_000
    records = [Record.blank(scenario, name, "simulated") for name in ("none", "gnn", "oracle")]
    for record in records:
        for values in (*record.tenants.values(), record.utilisation):
            values[:] = rng.random(values.shape)
    assert len(page(scenario, records)) < 400_000


def test_a_sweep_does_not_import_matplotlib(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "fairhose", "sweep", NOISY]
    options = ["--compare=none", "--processes=1", f"--out={tmp_path}"]
    imported = subprocess.run(command + options, capture_output=True, text=True, check=True).stderr
    assert "fairhose.simulator.fluid.simulation" in imported
    assert "matplotlib" not in imported
