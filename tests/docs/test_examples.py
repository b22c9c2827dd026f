"""The manual's examples that need no root. tests/lab/test_manual.py runs the others."""

import json
import os
import re
import subprocess
from xml.etree import ElementTree

import pytest
import yaml

from fairhose.fabric.files import parse_fabric
from fairhose.fabric.wiring import format_mac
from tests.docs import manual
from tests.docs.manual import FENCE, PAGES, ROOT, RUN_ELSEWHERE, Block, blocks, run, to_run

INSTALLING = "docs/install.md"


@pytest.fixture
def folder(tmp_path):
    if subprocess.run([*manual.ISOLATED, "true"]).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs root or user namespaces")
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if p != INSTALLING and to_run(p, root=False)])
def test_the_page_runs(page, folder):
    printed = run(to_run(page, root=False), folder)
    if page == "docs/grpc.md":
        rates, delays = map(json.loads, re.findall(r'^\{".*', printed, re.M))
        assert rates["rate_mbps"] == pytest.approx([30, 10], rel=0.01)
        shared, apart = (each["delay_s"] for each in delays["predictions"])
        assert min(shared) > max(apart)


@pytest.mark.slow
def test_the_install_from_wheels(tmp_path):
    """It needs a checkout and pip's index, so it keeps the machine's network."""
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path], check=True)
    script = "".join(block.text for block in to_run(INSTALLING, root=False))
    script += ".venv-light/bin/fairhose check examples/fabric.yaml"
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=manual.ENV, check=True, timeout=600)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("sh", "false\ntrue"),
        ("console", "$ echo 31.5 ms\n31.6 ms\n"),
        ("console", "$ echo fairhose: refused\nfairhose: refused\n"),
    ],
)
def test_a_wrong_example_fails(kind, text, folder):
    with pytest.raises(AssertionError):
        run([Block("page", kind, text, "", None)], folder)


@pytest.mark.parametrize("page", PAGES)
def test_no_example_escapes(page):
    prose = FENCE.sub("", (ROOT / page).read_text())
    assert not re.search(r"```|~~~|\n\n(    |\t)", prose), "use fences, at the start of the line"
    commands = "".join(block.text for block in blocks(page) if block.runs)
    for block in blocks(page):
        if block.file:
            assert block.file in commands
        elif block.kind == "yaml":  # a part of a fabric file
            whole = yaml.safe_load((ROOT / "examples/fabric.yaml").read_text())
            for key, part in yaml.safe_load(block.text).items():
                whole[key] |= part
            parse_fabric(yaml.safe_dump(whole), page)
        elif block.kind == "xml":  # libvirt's description of a VM of the operator's fabric
            interface = ElementTree.fromstring(block.text)
            fabric = parse_fabric((ROOT / "examples/operator/fabric.yaml").read_text())
            stated = interface.find("target").get("dev"), interface.find("mac").get("address")
            assert stated in {(vm.device, format_mac(vm.mac)) for vm in fabric.wiring.vms}
            assert int(interface.find("mtu").get("size")) == fabric.vm_mtu
        else:
            assert block.kind in ("sh", "console", "python", "diagram", "tree")


@pytest.mark.parametrize(("page", "first_words"), RUN_ELSEWHERE)
def test_what_is_listed_as_run_elsewhere_exists(page, first_words):
    assert any(block.text.startswith(first_words) for block in blocks(page))
