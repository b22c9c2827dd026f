"""The commands, options and links that the manual names all exist."""

import re

import pytest
import typer

from fairhose.cli.main import app
from tests.docs.manual import FENCE, PAGES, ROOT, blocks

TREE = typer.main.get_command(app)


def prose(path):
    return FENCE.sub("", path.read_text())


def options(command):
    return {"-h", "--help", *(name for p in command.params for name in p.opts + p.secondary_opts)}


def all_options(command):
    return options(command).union(*map(all_options, getattr(command, "commands", {}).values()))


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_options(page):
    code = [" ".join(each.split()) for each in re.findall(r"`([^`]+)`", prose(ROOT / page))]
    code += [block.text for block in blocks(page) if block.kind == "sh"]
    code += [step[0] for block in blocks(page) if block.kind == "console" for step in block.steps()]
    text = re.sub(r"\\\n|#.*", "", "\n".join(code))
    for line in re.findall(r"(?:^|[\s(]|bin/)fairhose (?!import)([^|&;>\n]*)", text):
        command = TREE
        for word in line.partition(" -- ")[0].split():
            if word.startswith("-"):
                assert word.partition("=")[0] in options(command), line
            elif hasattr(command, "commands") and word.islower():  # not a placeholder
                assert word in command.commands, line
                command = command.commands[word]
    for cell in re.findall(r"^\| (`--[^|]*)", prose(ROOT / page), re.M):
        assert set(re.findall(r"--[\w-]+", cell)) <= all_options(TREE)


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    for link in re.findall(r"\]\((?!https?:)(.*?)\)", prose(ROOT / page)):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), link
        if anchor:
            titles = re.findall(r"^#+ (.*)", prose(target).lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles], link
