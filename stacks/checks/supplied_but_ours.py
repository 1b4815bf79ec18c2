"""Refuse a supplied part that this stack made. It would leave the program, and Pulumi would delete it."""

from collections.abc import Iterator

from gpuyard.kube.kubeconfig import server_of
from gpuyard.project.state import is_ours
from gpuyard.stacks.config.loading import Stack

SUPPLIED_BUT_OURS = "was made by this stack, and supplying it would make this update delete it. Remove the setting."


def own_cluster_attached(stack: Stack, kubeconfig: str) -> Iterator[str]:
    if stack.config.attach.is_set:
        server = _address(server_of(kubeconfig))
        # What a user's own code declares beside gpuyard's components stays declared.
        made = (item for item in stack.deployed.resources if item.get("custom") and is_ours(item))
        if server in {
            _address(item["outputs"].get("endpoint", "")) for item in made if item["type"].endswith(":Cluster")
        }:
            yield f"attach.kubeconfig: the cluster at {server} {SUPPLIED_BUT_OURS}"


def _address(url: str) -> str:
    return url.lower().removeprefix("https://").rstrip("/").removesuffix(":443")
