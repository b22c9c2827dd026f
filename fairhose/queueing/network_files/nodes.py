"""The names of a graph's nodes, as traffic and routes give them and as results show them."""

from collections import defaultdict
from typing import Any

import networkx as nx

from fairhose.errors import InputError
from fairhose.formats.document import unknown
from fairhose.formats.text import canonical


class Nodes:
    """A node is called by its label. Where labels repeat, it is called LABEL#ID."""

    def __init__(self, graph: nx.MultiGraph) -> None:
        ids = [_text(node) for node in graph]
        labels = [
            _text(data.get("label")) or _text(data.get("name")) or node_id
            for node_id, (_, data) in zip(ids, graph.nodes(data=True), strict=True)
        ]
        self._labelled: dict[str, list[int]] = defaultdict(list)
        for position, label in enumerate(labels):
            self._labelled[label].append(position)
        full = [f"{label}#{node_id}" for label, node_id in zip(labels, ids, strict=True)]
        self.names = [
            label if len(self._labelled[label]) == 1 else name
            for label, name in zip(labels, full, strict=True)
        ]
        self._position = {
            name: position
            for names in (full, [f"#{node_id}" for node_id in ids], self.names)
            for position, name in enumerate(names)
        }
        for position, name in enumerate(self.names):
            if self._position[name] != position:
                raise InputError(f"two nodes are called {name[:64]!r}")

    def __contains__(self, name: str) -> bool:
        return name in self._position or name in self._labelled

    def position(self, name: str) -> int:
        if name in self._position:
            return self._position[name]
        if sharing := self._labelled.get(name):
            choices = " or ".join(repr(self.names[position]) for position in sharing[:4])
            more = ", or another's label and id" if len(sharing) > 4 else ""
            raise InputError(f"{len(sharing)} nodes are called {name!r}; write {choices}{more}")
        if f"#{name}" in self._position:
            called = self.names[self._position[f"#{name}"]]
            raise InputError(f"unknown node {name!r}; the node with that id is called {called!r}")
        raise InputError(unknown("node", name, self.names))


def _text(value: Any) -> str:
    return "" if value is None else canonical(str(value)).strip()
