"""Reads the manual's code blocks, and runs them as a reader would.

- `sh`, `console` and `python` blocks are run. A `text` block straight after one is its output, in
  which `...` stands for anything.
- A block after the words "Save this as `NAME`:" is written to that file.
- A block that begins with `# needs: WHAT` is not run, because CI lacks that.
- A block that begins with `# with the lab up` is run in the lab that the README starts.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from fairhose.simulator.lab.discovery import UNSHARE

ROOT = Path(__file__).parents[2]
PATTERNS = ("README.md", "CONTRIBUTING.md", "docs/*.md", "fairhose/**/MODEL_CARD.md")
PAGES = sorted(str(path.relative_to(ROOT)) for each in PATTERNS for path in ROOT.glob(each))
FENCE = re.compile(r"^```(\w*)\n(.*?)^```\n(?:\s*^```text\n(.*?)^```\n)?", re.M | re.S)
ISOLATED = [*UNSHARE, "--map-root-user"] if os.geteuid() else UNSHARE
PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin"
ENV = os.environ | {"PATH": PATH, "PYTHONUNBUFFERED": "1", "COLUMNS": "100"}
WITH_THE_LAB = "# with the lab up"

# By page and first words, the blocks that something else in CI runs.
RUN_ELSEWHERE = {
    ("README.md", "make demo"): ".ci/run, and tests/lab/test_installed.py for the demo",
    ("CONTRIBUTING.md", "make test-quick"): "`make test`, whose tests include the quick ones",
    ("CONTRIBUTING.md", ".venv/bin/pytest"): "`make test`",
    ("docs/install.md", "python3 -m venv .venv\n"): "tests/lab/test_installed.py",
    ("docs/install.md", "python3 -m venv .venv-light\n.venv-light/bin/pip install ./"): "Makefile",
    ("docs/tutorial.md", "make install"): "`make test`, which depends on it",
    ("docs/operating.md", "# on "): "test_guide.py in tests/kernel and tests/lab/operator",
    ("docs/ryu.md", "python3.11 -m venv"): "the Makefile, for .venv-ryu",
    ("docs/ryu.md", "python manager.py"): "tests/lab/operator/test_ryu.py",
}

_NEXT = "=== the next block ==="
_NUMBER = r"(\d+(?:\.\d+)?(?:e-\d+)?)"
_PRELUDE = f"""
ip link set lo up
sudo() {{ "$@"; }}
grpcurl() {{ python {shlex.quote(str(ROOT / "tests/docs/grpcurl.py"))} "$@"; }}
"""
_NOTHING_LEFT = """
for _ in $(seq 100); do [ -n "$(jobs -pr)" ] || exit 0; sleep 0.1; done
echo "still running: $(jobs -r)"; exit 1
"""


@dataclass
class Block:
    page: str
    kind: str
    text: str
    output: str
    file: str | None

    @property
    def runs(self):
        marked = re.match(r"# needs: (?!grpcurl$)\S", self.text, re.M)
        listed = any(self.page == page and self.text.startswith(at) for page, at in RUN_ELSEWHERE)
        return self.kind in ("sh", "console", "python") and not marked and not listed

    @property
    def needs_root(self):
        words = rf"sudo |fairhose lab |Lab\.start|{WITH_THE_LAB}"
        return self.page == "docs/tutorial.md" or bool(re.search(words, self.text))

    def steps(self):
        """Shell commands, each with the output that the page shows for it."""
        if self.file:
            return [(f"printf %s {shlex.quote(self.text)} > {self.file}", "")]
        if self.kind == "python":
            return [(f"python -c {shlex.quote(self.text)}", self.output)]
        if self.kind == "sh":
            return [(self.text, self.output)]
        steps = re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", self.text, re.M)
        assert steps, f"{self.page}: a console block without a command"
        # A command that is shown to be refused must exit with 2.
        return [
            (
                f"[ $({command} >&2; echo $?) = 2 ]" if shown.startswith("fairhose: ") else command,
                shown,
            )
            for command, shown in steps
        ]


def blocks(page):
    text = (ROOT / page).read_text()
    for fence in FENCE.finditer(text):
        saved = re.search(r"Save\s+this\s+as\s+`(\S+)`:\s+\Z", text[: fence.start()])
        yield Block(page, *fence.groups(""), saved and saved[1])


def to_run(page, root):
    """The page's files, and those of its commands that need root, or those that do not."""
    commands = [block for block in blocks(page) if block.runs and block.needs_root == root]
    return [block for block in blocks(page) if block.file or block in commands] if commands else []


def run(chosen, folder):
    """Runs the blocks in one shell, with a network and processes of its own. Returns the output."""
    steps = [step for block in chosen for step in block.steps()]
    script = "".join(f"{command}\necho '{_NEXT}'\n" for command, _ in steps)
    shutil.copytree(ROOT / "examples", folder / "examples")
    (folder / ".venv").symlink_to(sys.prefix)
    done = subprocess.run(
        [*ISOLATED, "bash", "-e", "-c", _PRELUDE + script + _NOTHING_LEFT],
        cwd=folder,
        env=ENV,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout
    for (command, shown), printed in zip(steps, done.stdout.split(_NEXT)[:-1], strict=True):
        lines = iter(printed.splitlines())
        for line in shown.splitlines():
            assert any(matches(line, each) for each in lines), f"{command}\n{line}\n{printed}"
    return done.stdout


def matches(shown, printed):
    """Times vary from run to run, and a float's last digits from one processor to another."""
    shown, printed = (" ".join(line.split()) for line in (shown, printed))
    parts = re.split(_NUMBER, re.sub(rf"(?<= in ){_NUMBER}(?= m?s\b)", "...", shown))
    pattern = _NUMBER.join(re.escape(part) for part in parts[::2]).replace(r"\.\.\.", ".*")
    found = re.match(pattern, printed)
    return bool(found) and all(
        float(got) == pytest.approx(float(said), rel=1e-3 * ("." in said), abs=1e-7)
        for said, got in zip(parts[1::2], found.groups(), strict=True)
    )
