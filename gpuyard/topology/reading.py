"""Read nodes from what kubectl and the AWS CLI print."""

import ipaddress
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gpuyard.errors import InputError
from gpuyard.topology.documents import EXPECTED, documents
from gpuyard.topology.labels import domain_labels, switches_of, value_of
from gpuyard.topology.model import Node

Document = dict[str, Any]


def read_nodes(texts: Mapping[str, str], *, full_names: bool = False) -> tuple[list[Node], list[str]]:
    """The nodes in these files, and warnings. Given a Kubernetes node list, AWS's data only fills in its gaps."""
    machines: list[Document] = []
    instances: list[Node] = []
    listed: list[Node] = []
    pages: list[bool] = []
    for file, text in texts.items():
        try:
            for document in documents(text, file):
                if "Instances" in document:
                    pages.append(bool(document.get("NextToken")))
                    instances += map(_instance, document["Instances"])
                elif "nodes" in document:
                    listed += [
                        _node(item["name"], item.get("switches"), item.get("domain")) for item in document["nodes"]
                    ]
                else:
                    machines += map(_checked, document.get("items", [document]))
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
            raise InputError(f"{file}: this is not a list of nodes. {EXPECTED}") from None

    warnings = []
    if pages and all(pages):
        warnings.append("Every page has a NextToken, so some instances are missing. Fetch the remaining pages.")
    if instances and not machines:
        warnings.append("Nodes are named by instance id. For host names, also give `kubectl get nodes -o json`.")
    nodes = _distinct([*listed, *(from_kubernetes(machines, instances) if machines else instances)])
    if not nodes:
        raise InputError(f"{', '.join(texts)}: there are no nodes. {EXPECTED}")
    return nodes if full_names else with_short_names(nodes), warnings


def from_kubernetes(machines: Sequence[Document], instances: Sequence[Node] = ()) -> list[Node]:
    by_id = {instance.name: instance for instance in instances}
    labelled = [machine["metadata"].get("labels") or {} for machine in machines]
    # Use the same label for all nodes. Otherwise a node without the most exact label would seem to be its own rack.
    domain = max(domain_labels(), key=lambda key: sum(bool(value_of(labels, key)) for labels in labelled))
    has_domains = any(value_of(labels, domain) for labels in labelled)
    nodes = []
    for machine, labels in zip(machines, labelled, strict=True):
        instance = by_id.get(str(machine.get("spec", {}).get("providerID")).rpartition("/")[2], Node(""))
        path = switches_of(labels) or instance.switches
        nodes.append(
            Node(machine["metadata"]["name"], path, value_of(labels, domain) if has_domains else instance.domain)
        )
    return nodes


def short_name(name: str) -> str:
    """Slurm knows a host by its name up to the first dot. OKE names nodes by address, which must stay whole."""
    if name[:1].isdigit():
        with suppress(ValueError):
            return str(ipaddress.IPv4Address(name))
    return name.partition(".")[0] or name


def with_short_names(nodes: Sequence[Node]) -> list[Node]:
    shortened: dict[str, Node] = {}
    for node in nodes:
        if (other := shortened.setdefault(short_name(node.name), node)) is not node:
            raise InputError(f"{other.name!r} and {node.name!r} have the same short name. Use --full-names.")
    return [replace(node, name=name) for name, node in shortened.items()]


def _instance(item: Document) -> Node:
    # AWS's own examples show a missing block as the text "null".
    block = item.get("CapacityBlockId")
    return _node(item["InstanceId"], item.get("NetworkNodes"), None if block == "null" else block)


def _node(name: Any, switches: Any, domain: Any) -> Node:
    if not isinstance(switches or [], list):
        raise TypeError
    node = Node(name, tuple(switches or ()), domain or "")
    if not all(isinstance(text, str) for text in (node.name, node.domain, *node.switches)):
        raise TypeError
    return node


def _checked(machine: Document) -> Document:
    metadata = machine["metadata"]
    texts = [metadata["name"], *(metadata.get("labels") or {}).values(), machine.get("spec", {}).get("providerID", "")]
    if machine.get("kind", "Node") != "Node" or not all(isinstance(text, str) for text in texts):
        raise TypeError
    return machine


def _distinct(nodes: Sequence[Node]) -> list[Node]:
    by_name: dict[str, Node] = {}
    for node in sorted(nodes):
        if by_name.setdefault(node.name, node) != node:
            raise InputError(f"The node {node.name!r} is listed twice, in different places. Remove the older entry.")
    return list(by_name.values())
