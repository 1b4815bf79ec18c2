"""Declare a stack's pools on the neocloud."""

import json
from collections.abc import Mapping, Sequence

import pulumi
import pulumi_kubernetes as k8s

from gpuyard import (
    PROFILES,
    Choice,
    ClusterHandle,
    Fact,
    Hardware,
    InputError,
    PoolHandle,
    PoolPlan,
    Stack,
    choose_instance_type,
    load_kubeconfig,
)

POOL_LABEL = "neocloud.example.com/pool"


class Neocloud:
    settings = ("pools.<name>.diskGib", "pools.<name>.instanceType", "pools.<name>.tier")

    def __init__(self, stack: Stack) -> None:
        self._pools = stack.config.pools
        self._types = {name: choose_instance_type(stack.config, name) for name in self._pools}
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
                gpus_per_node=self._types[name].gpus,
                devices_per_node=self._types[name].fabric_devices,
                hardware=Hardware.of(self._types[name]),
                cost_per_hour=self._types[name].cost_per_hour(pool.nodes or 0),
                fabric=PROFILES["infiniband"],
                replace_command="kubectl delete node {node}",
                restarted_by={
                    f"pools.{name}.diskGib": Choice.fixed(str(pool.disk_gib)),
                    f"pools.{name}.instanceType": Choice.fixed(self._types[name].name),
                },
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
            spec={"type": self._types[name].name, "tier": pool.tier, "nodes": pool.nodes, "diskGib": pool.disk_gib},
            opts=pulumi.ResourceOptions(provider=self._provider, depends_on=list(after)),
        )
        return PoolHandle(ready=[nodes], identity=str(pool.disk_gib), outputs={})
