"""topology.conf and topology.yaml."""

from collections.abc import Iterator, Sequence
from typing import Any

from gpuyard.topology.hostlist import compress
from gpuyard.topology.model import Switch
from gpuyard.topology.slurm_blocks import Blocks


def as_conf(topology: Switch | Blocks) -> str:
    return "".join(f"{line}\n" for line in _conf_lines(topology))


def _conf_lines(topology: Switch | Blocks) -> Iterator[str]:
    if isinstance(topology, Switch):
        for switch in topology.descend():
            yield f"SwitchName={switch.name} {'Switches' if switch.children else 'Nodes'}={_members(switch)}"
        return
    for block in topology.blocks:
        yield f"# {block.name}={block.domain}"
        yield f"BlockName={block.name} Nodes={compress(block.nodes)}"
    yield f"BlockSizes={','.join(map(str, topology.sizes))}"


def as_document(topologies: Sequence[Switch | Blocks]) -> list[dict[str, Any]]:
    """topology.yaml's content. The first is the cluster's default. Slurm needs the keys in this order."""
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


def _members(switch: Switch) -> str:
    return compress(switch.nodes or [child.name for child in switch.children])
