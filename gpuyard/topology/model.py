"""One model for every source: each node with its path through the switches, and its NVLink domain."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

Path = tuple[str, ...]


@dataclass(frozen=True, order=True)
class Node:
    name: str
    switches: Path = ()
    """The switches above the node, the widest first. Empty if they are not known."""
    domain: str = ""


@dataclass
class Switch:
    name: str
    children: list["Switch"] = field(default_factory=list)
    nodes: list[str] = field(default_factory=list)

    def descend(self) -> Iterator["Switch"]:
        """This switch and every switch below it, breadth first."""
        level = [self]
        while level:
            yield from level
            level = [child for switch in level for child in switch.children]


def forest(nodes: Iterable[Node]) -> Switch:
    """The switch trees, under a nameless root. Nodes without topology data are directly under that root."""
    switches: dict[Path, Switch] = {(): Switch("")}
    for node in sorted(nodes, key=lambda node: (node.switches, node.name)):
        for depth in range(1, len(node.switches) + 1):
            if (path := node.switches[:depth]) not in switches:
                switches[path] = Switch(path[-1])
                switches[path[:-1]].children.append(switches[path])
        switches[node.switches].nodes.append(node.name)
    return switches[()]
