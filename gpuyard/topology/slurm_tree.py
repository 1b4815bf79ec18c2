"""Shape the network into a tree that Slurm accepts."""

from collections import Counter
from collections.abc import Sequence

from gpuyard.digest import digest
from gpuyard.errors import InputError
from gpuyard.topology.hostlist import name_problem
from gpuyard.topology.model import Node, Switch, forest

ROOT, UNPLACED = "root", "no-topology"
_MAX_SWITCH, _MAX_HOST = 64, 253


def require_safe_names(nodes: Sequence[Node]) -> None:
    owners = {
        (switch, _MAX_SWITCH): f"The switch {switch!r} of {node.name!r}" for node in nodes for switch in node.switches
    }
    owners |= {
        (node.domain, _MAX_HOST): f"The NVLink domain {node.domain!r} of {node.name!r}" for node in nodes if node.domain
    }
    owners |= {(node.name, _MAX_HOST): f"The node {node.name!r}" for node in nodes}
    if problems := [f"{owner} is refused: {why}." for key, owner in owners.items() if (why := name_problem(*key))]:
        raise InputError(*problems[:20])


def slurm_tree(nodes: Sequence[Node], *, always_add_root: bool = False) -> Switch:
    """The tree has one root, since no job can span two roots. Every node is under a leaf, or it would get no jobs."""
    require_safe_names(nodes)
    top = forest(nodes)
    for switch in list(top.descend()):
        # A Slurm switch lists nodes or switches, never both. Instance types differ in their number of layers.
        if switch.nodes and (switch.children or switch is top):
            switch.children.append(Switch(f"{switch.name[:58]}-nodes" if switch.name else UNPLACED, [], switch.nodes))
            switch.nodes = []
    top.name = ROOT
    root = top.children[0] if len(top.children) == 1 and not always_add_root else top
    uses = Counter(switch.name for switch in root.descend())
    for parent in root.descend():
        seen = Counter[str]()
        for child in parent.children:
            seen[child.name] += 1
            # Some clouds number switches within their parent, and Slurm's names are global.
            if uses[child.name] > 1:
                child.name = f"{child.name[:55]}-{digest([parent.name, child.name, seen[child.name]])[:8]}"
    return root
