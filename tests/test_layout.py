"""What import-linter cannot check about the tree."""

import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = [path for path in (ROOT / "fairhose").rglob("*.py") if "_pb2" not in path.name]


def test_no_two_classes_share_a_name():
    names = Counter(
        n for p in SOURCES for n in re.findall(r"^class ([A-Z]\w*)", p.read_text(), re.M)
    )
    assert names["Network"] == 1
    assert [name for name, count in names.items() if count > 1] == []


def test_the_tests_mirror_the_source():
    """Apart from those that need root or a guest, and those of the manual and of the installs."""
    folders = {path.parent.relative_to(ROOT / "tests") for path in ROOT.glob("tests/**/test_*.py")}
    apart = [("lab",), ("kernel",), ("docs",), ("installs",)]
    mirrors = {path for path in folders if path.parts[:1] not in apart}
    assert Path("controller/demand") in mirrors
    assert [path for path in mirrors if not (ROOT / "fairhose" / path).is_dir()] == []


def test_the_architecture_page_lists_every_package():
    page = (ROOT / "docs/architecture.md").read_text()
    packages = {path.parent.name for path in SOURCES} - {"fairhose", "v1"}
    assert [name for name in sorted(packages) if f"{name}/" not in page] == []
