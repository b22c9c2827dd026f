"""The manual's examples that need root. tests/docs runs the others."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.docs.manual import PAGES, WITH_THE_LAB, run, to_run

TUTORIAL = "docs/tutorial.md"
GUESTS = [b for page in PAGES for b in to_run(page, root=True) if b.text.startswith(WITH_THE_LAB)]


def own_blocks(page):
    chosen = [block for block in to_run(page, root=True) if block not in GUESTS]
    return chosen + GUESTS if page == "README.md" else chosen


def test_the_tutorial(tmp_path):
    printed = run(own_blocks(TUTORIAL), tmp_path)
    rate = re.search(r"^shop-1,shop-2,40[.0]*,(.*)", printed, re.M)[1]
    assert float(rate) == pytest.approx(30, rel=0.03)
    payload = re.search(r"([\d.]+) Mbits/sec +receiver", printed)[1]
    assert float(payload) == pytest.approx(13, rel=0.15)
    assert (tmp_path / "results/report.html").exists()


def test_the_other_pages(tmp_path):
    """They measure no rates and mostly wait, so they run side by side."""
    pages = [page for page in PAGES if page != TUTORIAL and own_blocks(page)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda page: run(own_blocks(page), tmp_path / page), pages))
    assert "gnn,emulated" in next(tmp_path.rglob("summary.csv")).read_text()
