"""Write Slurm's topology.conf and topology.yaml."""

from collections.abc import Sequence
from typing import Any

from gpuyard.topology.hostlist import compress
from gpuyard.topology.model import Switch
from gpuyard.topology.slurm_blocks import Blocks


def as_conf(topology: Switch | Blocks) -> str:
    lines = []
    if isinstance(topology, Switch):
        for switch in topology.descend():
            lines.append(f"SwitchName={switch.name} {'Switches' if switch.children else 'Nodes'}={_members(switch)}")
    else:
        for block in topology.blocks:
            lines += [f"# {block.name}={block.domain}", f"BlockName={block.name} Nodes={compress(block.nodes)}"]
        lines.append(f"BlockSizes={','.join(map(str, topology.sizes))}")
    return "".join(f"{line}\n" for line in lines)


def as_document(topologies: Sequence[Switch | Blocks]) -> list[dict[str, Any]]:
    """topology.yaml's content. The first topology is the cluster's default. Slurm needs the keys in this order."""
    document = []
    for topology in topologies:
        if isinstance(topology, Switch):
            switches = [
                {"switch": switch.name, "children" if switch.children else "nodes": _members(switch)}
                for switch in topology.descend()
            ]
            kind, body = "tree", {"switches": switches}
        else:
            blocks = [{"block": block.name, "nodes": compress(block.nodes)} for block in topology.blocks]
            kind, body = "block", {"block_sizes": topology.sizes, "blocks": blocks}
        document.append({"topology": kind, "cluster_default": not document, kind: body})
    return document


def empty_blocks(names: Sequence[str], size: int) -> list[dict[str, Any]]:
    """A topology.yaml whose blocks the nodes join by naming them, which Slurm allows from 25.05."""
    body = {"block_sizes": [size], "blocks": [{"block": name} for name in names]}
    return [{"topology": "block", "cluster_default": True, "block": body}]


def _members(switch: Switch) -> str:
    return compress(switch.nodes or [child.name for child in switch.children])
