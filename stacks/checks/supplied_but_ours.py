"""Refuse a supplied part that this stack made. It would leave the program, and Pulumi would delete it."""

from collections.abc import Iterator

from gpuyard.kube.kubeconfig import server_of
from gpuyard.project.state import is_ours
from gpuyard.stacks.config.loading import Stack

_REMEDY = "was made by this stack, and supplying it would make this update delete it. Remove the setting."


def own_parts_supplied(stack: Stack) -> Iterator[str]:
    config = stack.config
    supplied = {"cluster.name": [config.cluster.name], "network.subnetIds": config.network.subnet_ids}
    supplied |= {f"iam.roles.{purpose}": [arn] for purpose, arn in config.iam.roles.model_dump().items()}
    supplied["storage.shared.id"] = [getattr(getattr(config.storage, "shared", None), "id", None)]
    for name, pool in config.pools.items():
        supplied[f"pools.{name}.securityGroupId"] = [pool.security_group_id]
        supplied[f"pools.{name}.extraSecurityGroupIds"] = getattr(pool, "extra_security_group_ids", [])
    own = {
        item["id"].lower()
        for item in _made(stack)
        if item["type"].endswith((":Cluster", ":Subnet", ":Role", ":SecurityGroup", "FileSystem"))
    }
    for path, values in supplied.items():
        # A role's id is its name, which IAM takes in any case and under any path.
        yield from (
            f"{path}: {value} {_REMEDY}" for value in values if value and value.rpartition("/")[2].lower() in own
        )


def own_cluster_attached(stack: Stack, kubeconfig: str) -> Iterator[str]:
    if stack.config.attach.is_set:
        server = _address(server_of(kubeconfig))
        if any(
            _address(item["outputs"].get("endpoint", "")) == server
            for item in _made(stack)
            if item["type"].endswith(":Cluster")
        ):
            yield f"attach.kubeconfig: the cluster at {server} {_REMEDY}"


def _made(stack: Stack) -> list[dict]:
    """What a user's own code declares beside gpuyard's components stays declared."""
    return [item for item in stack.deployed.resources if item.get("custom") and is_ours(item)]


def _address(url: str) -> str:
    return url.lower().removeprefix("https://").rstrip("/").removesuffix(":443")
