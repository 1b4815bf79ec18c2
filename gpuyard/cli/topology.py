"""gpuyard topology."""

import json
from collections.abc import Iterator
from typing import BinaryIO

import click

from gpuyard.cli.output import as_yaml, format_option, print_json, say, warn
from gpuyard.errors import InputError, some
from gpuyard.support.files import read_limited
from gpuyard.topology.hostlist import compress
from gpuyard.topology.model import Node, Switch
from gpuyard.topology.reading import read_nodes
from gpuyard.topology.slurm_blocks import Blocks, slurm_blocks
from gpuyard.topology.slurm_files import as_conf, as_document
from gpuyard.topology.slurm_tree import UNPLACED, slurm_tree
from gpuyard.topology.slurm_version import (
    TOPOLOGY_YAML,
    SlurmVersion,
    loadable_by,
    parse_version,
    require_support,
)

# kubectl prints some 25 KB for a node.
_MAX_BYTES = 512 * 2**20


@click.command()
@click.argument("files", metavar="[FILE]...", nargs=-1, type=click.File("rb"))
@click.option("--stack", "-s", metavar="STACK", help="Read a running stack's GPU nodes, in place of files.")
@click.option(
    "--plugin",
    "plugins",
    type=click.Choice(["tree", "block"], case_sensitive=False),
    multiple=True,
    default=["tree"],
    help="tree by default. topology.yaml can contain both.",
)
@click.option("--block-sizes", metavar="18,36", help="By default, a full rack and its doublings.")
@click.option("--slurm-version", metavar="24.11", help="Write only what this Slurm loads. By default, the newest.")
@click.option("--full-names", is_flag=True, help="Keep the part of a node's name after the first dot.")
@format_option("conf", "yaml", "json", "drawing")
def topology(
    files: tuple[BinaryIO, ...],
    stack: str | None,
    plugins: tuple[str, ...],
    block_sizes: str | None,
    slurm_version: str | None,
    full_names: bool,
    output_format: str,
) -> None:
    """Write Slurm's topology.conf or topology.yaml, or draw the network.

    A FILE, or - for standard input, is what `kubectl get nodes -o json` or `aws ec2 describe-instance-topology` prints.
    It may be JSON or YAML.

    \b
    gpuyard topology nodes.json --plugin block --block-sizes 18,36 > topology.conf
    gpuyard topology --stack eks-b200-training --format drawing
    """
    if bool(files) == bool(stack):
        raise InputError("Give either files, or --stack.")
    version = None if slurm_version is None else parse_version(slurm_version)
    if version:
        require_support(version, plugins, output_format)
    if len(set(plugins)) > 1 and output_format == "conf":
        raise InputError("--plugin: topology.conf can contain only one topology. Add --format yaml.")
    if block_sizes is not None and "block" not in plugins:
        raise InputError("--block-sizes: only blocks have sizes. Add --plugin block.")
    texts = {stack: _live_nodes(stack)} if stack else {getattr(file, "name", "-"): _text(file) for file in files}
    nodes, warnings = read_nodes(texts, full_names=full_names)
    warn(*warnings)
    built = [
        _tree(nodes) if name == "tree" else _blocks(nodes, block_sizes, version) for name in dict.fromkeys(plugins)
    ]
    if output_format == "conf":
        click.echo(as_conf(built[0]), nl=False)
    elif output_format == "yaml":
        if not version:
            say(f"topology.yaml needs Slurm {TOPOLOGY_YAML} or later.")
        click.echo(as_yaml(as_document(built)), nl=False)
    elif output_format == "json":
        print_json({"topologies": as_document(built), "nodes": [vars(node) for node in nodes]})
    else:
        click.echo("\n".join(line for item in built for line in _drawing(_as_switch(item))))


def _text(file: BinaryIO) -> str:
    data = read_limited(file, getattr(file, "name", "-"), _MAX_BYTES)
    # As json.loads decodes bytes. JSON, unlike other text, may be UTF-16 or UTF-32 with no byte order mark.
    return data.decode(json.detect_encoding(data), errors="replace")


def _live_nodes(stack: str) -> str:
    from gpuyard.project.state import Deployment

    deployment = Deployment.of(stack)
    kube, specs = deployment.cluster(), deployment.specs.values()
    return json.dumps(
        [node for spec in specs for node in kube.items("/api/v1/nodes", labelSelector=spec.label_selector)]
    )


def _tree(nodes: list[Node]) -> Switch:
    tree = slurm_tree(nodes)
    if unplaced := [node.name for node in nodes if not node.switches]:
        warn(f"There is no network data for {some(unplaced)}. They go under {UNPLACED}, and still get jobs.")
    return tree


def _blocks(nodes: list[Node], sizes: str | None, version: SlurmVersion | None) -> Blocks:
    try:
        numbers = [] if sizes is None else [int(size) for size in sizes.split(",")]
    except ValueError:
        raise InputError(f"--block-sizes: {sizes!r} is refused. Give numbers of nodes, such as 18,36.") from None
    blocks = slurm_blocks(nodes, numbers)
    if outside := [node.name for node in nodes if not node.domain]:
        warn(f"There is no NVLink domain for {some(outside)}. They are in no block, and need a partition on a tree.")
    blocks = loadable_by(version, blocks, warn, sizes_given=bool(numbers))
    say(f"Suggested --segment values: {', '.join(map(str, blocks.segments))}. A job's nodes must be a multiple of it.")
    return blocks


def _as_switch(topology: Switch | Blocks) -> Switch:
    if isinstance(topology, Switch):
        return topology
    return Switch("blocks", [Switch(f"{block.name} = {block.domain}", [], block.nodes) for block in topology.blocks])


def _drawing(switch: Switch, lead: str = "", indent: str = "") -> Iterator[str]:
    count = sum(len(below.nodes) for below in switch.descend())
    yield f"{lead}{click.style(switch.name, bold=True)} ({count}) {compress(switch.nodes)}".rstrip()
    for child in switch.children:
        branch, below = ("└─ ", "   ") if child is switch.children[-1] else ("├─ ", "│  ")
        yield from _drawing(child, indent + branch, indent + below)
