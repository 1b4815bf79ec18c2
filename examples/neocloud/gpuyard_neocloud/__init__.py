"""An invented cloud. It hands out a cluster that already runs gpu-operator, and pools are NodePool objects in it."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import pulumi
import pulumi_kubernetes as k8s

from gpuyard import PROFILES, Choice, ClusterHandle, Fact, InputError, PoolHandle, PoolPlan, Stack, load_kubeconfig

POOL_LABEL = "neocloud.example.com/pool"


class Neocloud:
    settings = ("pools.<name>.diskGib",)
    overlays = Path(__file__).with_name("overlays")

    def __init__(self, stack: Stack) -> None:
        self._pools = stack.config.pools
        file = stack.raw.get("neocloud:kubeconfig")
        if not file:
            raise InputError("neocloud:kubeconfig: missing. Give the file from the provider's console.")
        self._kubeconfig = load_kubeconfig(stack.path(file))

    def facts(self) -> Mapping[str, Fact]:
        return {}

    def plan(self) -> Mapping[str, PoolPlan]:
        return {
            name: PoolPlan(
                nodes=pool.nodes or 0,
                selector={POOL_LABEL: name},
                gpus_per_node=8,
                devices_per_node=8,
                fabric=PROFILES["infiniband"],
                replace_command="kubectl delete node {node}",
                restarted_by={f"pools.{name}.diskGib": Choice.fixed(str(pool.disk_gib))},
            )
            for name, pool in self._pools.items()
        }

    def existing_kubeconfig(self) -> str:
        return self._kubeconfig

    def cluster(self, after: Sequence[pulumi.Resource]) -> ClusterHandle:
        server = json.loads(self._kubeconfig)["clusters"][0]["cluster"]["server"]
        kubeconfig = pulumi.Output.secret(self._kubeconfig)
        self._provider = k8s.Provider("neocloud", kubeconfig=kubeconfig, cluster_identifier=server)
        return ClusterHandle(
            kubeconfig=kubeconfig,
            provider=self._provider,
            ready=[],
            owned=None,
            access_command="the file in neocloud:kubeconfig",
            outputs={"service": "neocloud", "endpoint": server},
        )

    def pool(self, name: str, after: Sequence[pulumi.Resource]) -> PoolHandle:
        pool = self._pools[name]
        nodes = k8s.apiextensions.CustomResource(
            name,
            api_version="neocloud.example.com/v1",
            kind="NodePool",
            metadata=k8s.meta.v1.ObjectMetaArgs(name=name),
            spec={"type": "b200-8x", "nodes": pool.nodes, "diskGib": pool.disk_gib},
            opts=pulumi.ResourceOptions(provider=self._provider, depends_on=list(after)),
        )
        return PoolHandle(ready=[nodes], identity=str(pool.disk_gib), outputs={})
