"""Strict YAML: every scalar stays text, and every value knows where it stands in its file."""

import difflib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import yaml

from fairhose.errors import InputError
from fairhose.formats.text import canonical

MAX_DEPTH = 16
MAX_VALUES = 4_000_000
MAX_ALIASED_VALUES = 200_000

T = TypeVar("T")


@dataclass(slots=True)
class Node:
    value: "str | list[Node] | dict[str, Node]"
    source: str
    line: int
    key: str = ""
    parent: "Node | None" = None

    def error(self, cause: str) -> InputError:
        keys = []
        node: Node | None = self
        while node:
            keys.append(node.key)
            node = node.parent
        path = ".".join(filter(None, reversed(keys)))
        return InputError(f"{self.source}:{self.line}: {path + ': ' if path else ''}{cause}")

    def text(self) -> str:
        return canonical(self.verbatim())

    def verbatim(self) -> str:
        """For the name of a file, which must keep its own spelling of accents."""
        if not isinstance(self.value, str):
            raise self.error("expected a single value")
        if not self.value.strip():
            raise self.error("the value is missing")
        return self.value.strip()

    def parsed(self, parse: Callable[[str], T]) -> T:
        """The text through `parse`, whose ValueError is given this node's place."""
        text = self.text()
        try:
            return parse(text)
        except ValueError as error:
            raise self.error(str(error)) from None

    def integer(self, least: int, most: int) -> int:
        text = self.text()
        try:
            number = int(text, 16 if text.lower().startswith("0x") else 10)
        except ValueError:
            raise self.error(f"{text[:64]!r} is not a whole number") from None
        if not least <= number <= most:
            raise self.error(f"{text[:64]} is not between {least} and {most}")
        return number

    def flag(self) -> bool:
        answers = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
        if self.text().lower() not in answers:
            raise self.error(f"{self.text()[:64]!r} is neither true nor false")
        return answers[self.text().lower()]

    def choice(self, known: Iterable[str], what: str) -> str:
        if self.text() not in known:
            raise self.error(unknown(what, self.text(), known))
        return self.text()

    def items(self) -> "list[Node]":
        if not isinstance(self.value, list):
            raise self.error("expected a list, as in [a, b]")
        return self.value

    def entries(self) -> "dict[str, Node]":
        if not isinstance(self.value, dict):
            raise self.error("expected keys with values, as in 'name: value'")
        return self.value

    def fields(
        self, required: tuple[str, ...] = (), optional: tuple[str, ...] = ()
    ) -> "dict[str, Node]":
        entries = self.entries()
        for key, node in entries.items():
            if key not in required and key not in optional:
                raise node.error(unknown("key", key, required + optional))
        for key in required:
            if key not in entries:
                raise self.error(f"the key {key!r} is missing")
        return entries


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Says that a name is not known, with the nearest one that is."""
    names, name = list(known), name[:80]
    nearest = difflib.get_close_matches(name, names[:5000], n=1)
    if nearest:
        return f"unknown {what} {name!r}; did you mean {nearest[0]!r}?"
    choices = f"; expected one of {', '.join(names)}" if 0 < len(names) <= 12 else ""
    return f"unknown {what} {name!r}{choices}"


def parse_document(text: str, source: str) -> Node:
    try:
        return _Builder(text, source).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = " ".join(filter(None, [error.problem, error.context]))
        tabs = "\t" in "".join(text.split("\n")[line - 1 : line])
        hint = "; indent with spaces, not tabs" if tabs else ""
        raise InputError(f"{source}:{line}: not valid YAML: {cause}{hint}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise InputError(f"{source}:{line}: not valid YAML: {error.reason}") from None


class _Builder:
    """Builds from parser events, so that limits apply before memory is spent."""

    def __init__(self, text: str, source: str) -> None:
        self.events: Iterator[yaml.Event] = yaml.parse(text, yaml.CSafeLoader)
        self.source = source
        self.anchors: dict[str, tuple[Node, int]] = {}
        self.values = 0
        self.aliased = 0

    def document(self) -> Node:
        roots = (e for e in self.events if isinstance(e, yaml.NodeEvent))
        first = next(roots, None)
        if first is None:
            raise InputError(f"{self.source}:1: the file is empty")
        root = self.node(first, None, 0)
        for event in roots:
            if (extra := self.node(event, None, 0)).value != "":
                raise extra.error("a second YAML document; the file holds one")
        return root

    def node(self, event: yaml.Event, parent: Node | None, depth: int, key: str = "") -> Node:
        line = event.start_mark.line + 1 if event.start_mark else 1
        node = Node("", self.source, line, key, parent)
        before = self.values
        self.values += 1
        if depth > MAX_DEPTH:
            raise node.error(f"nested deeper than the limit of {MAX_DEPTH}")
        if self.values > MAX_VALUES:
            raise node.error(f"more than the limit of {MAX_VALUES:,} values")
        if isinstance(event, yaml.AliasEvent):
            node.value = self.expand(str(event.anchor), node)
            return node
        if isinstance(event, yaml.ScalarEvent):
            node.value = event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            node.value = [self.node(item, node, depth + 1) for item in self.members()]
        else:
            node.value = self.mapping(node, depth)
        if anchor := getattr(event, "anchor", None):
            self.anchors[anchor] = node, self.values - before
        return node

    def members(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def mapping(self, parent: Node, depth: int) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        for event in self.members():
            name = self.node(event, parent, depth + 1)
            key = name.text()
            node = self.node(next(self.events), parent, depth + 1, key)
            node.line = name.line
            if key in entries:
                raise node.error(f"repeated key, first given on line {entries[key].line}")
            entries[key] = node
        if merged := entries.pop("<<", None):
            for base in merged.value if isinstance(merged.value, list) else [merged]:
                entries = base.entries() | entries
        return entries

    def expand(self, anchor: str, place: Node) -> "str | list[Node] | dict[str, Node]":
        if anchor not in self.anchors:
            raise place.error(f"unknown alias *{anchor}")
        node, size = self.anchors[anchor]
        self.values += size
        self.aliased += size
        if self.aliased > MAX_ALIASED_VALUES:
            raise place.error(f"aliases expand past the limit of {MAX_ALIASED_VALUES:,} values")
        return node.value
