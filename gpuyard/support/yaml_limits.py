"""Stop reading YAML that is too deep, or whose aliases expand to too much, before anything is built from it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from gpuyard.errors import InputError
from gpuyard.support.files import MAX_BYTES

MAX_DEPTH = 64
MAX_NODES = 500_000  # Counted with aliases expanded, as the text is.
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels."
LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass
class _Collection:
    """A YAML mapping or sequence that is still being read."""

    start: Any
    nodes_before: int
    characters_before: int
    height: int = 0
    children: int = 0


def limited_events(text: str, name: str, max_nodes: int = MAX_NODES, max_characters: int = MAX_BYTES) -> Iterator[Any]:
    """Yield the parser's events. The error for an exceeded limit gives the line number, and never quotes the text."""
    nodes = characters = 0
    parents: list[_Collection] = []
    anchors: dict[str, tuple[int, int, int]] = {}
    events: Iterator[Any] = yaml.parse(text, Loader=LOADER)
    for event in events:
        height = 0
        if isinstance(event, yaml.CollectionEndEvent):
            done = parents.pop()
            height = done.height
            anchors[done.start.anchor] = nodes - done.nodes_before, characters - done.characters_before, height
        elif isinstance(event, yaml.NodeEvent):
            size = 1, len(getattr(event, "value", "")), 0
            if isinstance(event, yaml.AliasEvent):
                size = anchors.get(event.anchor, size)
            elif event.anchor:
                anchors[event.anchor] = size
            is_key = False
            if parents:
                parents[-1].children += 1
                is_key = isinstance(parents[-1].start, yaml.MappingStartEvent) and parents[-1].children % 2 == 1
            nodes, characters, height = nodes + size[0] - is_key, characters + size[1], size[2]
            if excess := _excess(len(parents) + height, nodes, characters, max_nodes, max_characters):
                raise InputError(f"{name}:{event.start_mark.line + 1}: {excess}")
        if isinstance(event, yaml.CollectionStartEvent):
            parents.append(_Collection(event, nodes - 1, characters))
        elif parents:
            parents[-1].height = max(parents[-1].height, height + 1)
        yield event


def _excess(depth: int, nodes: int, characters: int, max_nodes: int, max_characters: int) -> str | None:
    if depth > MAX_DEPTH:
        return TOO_DEEP
    if nodes > max_nodes:
        return f"expands past the limit of {max_nodes:,} values, aliases included."
    if characters > max_characters:
        return f"expands past the limit of {max_characters // 2**20} MiB of text, aliases included."
    return None
