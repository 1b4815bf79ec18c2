"""Any existing cluster: install the recipe, and run the gate on nodes that this stack did not create."""

import os
from collections.abc import Mapping, Sequence

import pulumi
import pulumi_kubernetes as k8s

from gpuyard.clouds.registry import find_definition, profile_for
from gpuyard.components.remembered import Choice
from gpuyard.errors import InputError
from gpuyard.kube.kubeconfig import NO_SUCH_FILE, load_kubeconfig, server_of
from gpuyard.recipes.preconditions import Fact
from gpuyard.stacks.config.instance_types import known_instance_types, presumed_instance_type
from gpuyard.stacks.config.loading import Problems, Stack
from gpuyard.stacks.config.model import PoolConfig
from gpuyard.stacks.contract.cloud import ClusterHandle, PoolHandle, PoolPlan
from gpuyard.topology.labels import levels_of
from gpuyard.validation.model.spec import Hardware, Published


class Attach:
    settings = (
        *("attach", "instanceTypes"),
        *(f"pools.<name>.{key}" for key in ("selector", "fabric", "gpusPerNode", "topologyLabels", "instanceType")),
    )

    def __init__(self, stack: Stack) -> None:
        self._stack = stack

    def facts(self) -> Mapping[str, Fact]:
        return {}

    def plan(self) -> Mapping[str, PoolPlan]:
        problems, plans, self._server = Problems(), {}, ""
        with problems.gathering():
            self._kubeconfig = self._find_kubeconfig()
            self._server = server_of(self._kubeconfig)
        for name, pool in self._stack.config.pools.items():
            with problems.gathering():
                plans[name] = self._plan_pool(name, pool)
        problems.raise_any()
        return plans

    def existing_kubeconfig(self) -> str:
        return self._kubeconfig

    def cluster(self, after: Sequence[pulumi.Resource]) -> ClusterHandle:
        kubeconfig, server = pulumi.Output.secret(self._kubeconfig), self._server
        provider = k8s.Provider("gpuyard", kubeconfig=kubeconfig, cluster_identifier=server)
        outputs = {"service": self._stack.config.recipe.service, "endpoint": server, "attached": True}
        return ClusterHandle(kubeconfig, provider, [], None, "the kubeconfig in this stack's outputs", outputs)

    def pool(self, name: str, after: Sequence[pulumi.Resource]) -> PoolHandle:
        return PoolHandle([], "", {"selector": self._stack.config.pools[name].selector})

    def _find_kubeconfig(self) -> str:
        attach = self._stack.config.attach
        if attach.resource_group or attach.name:
            cloud = find_definition(self._stack.config.recipe.service)
            if attach.kubeconfig or not (cloud and cloud.find_kubeconfig):
                raise InputError(
                    "attach.name: only AKS clusters are found by name, and then with no attach.kubeconfig."
                )
            if not (attach.resource_group and attach.name):
                raise InputError(f"attach.{'resourceGroup' if attach.name else 'name'}: missing. AKS needs both.")
            path, source = "attach.name", cloud.load(cloud.find_kubeconfig)(attach.resource_group, attach.name)
        else:
            path, text = "attach.kubeconfig", attach.kubeconfig or ""
            source = text if "\n" in text or text[0] == "{" else self._stack.path(text)
            if source != text and "gpuyard:attach" in self._stack.raw.secret_keys and not os.path.isfile(source):
                raise InputError(f"{path}: {NO_SUCH_FILE}")
        try:
            return load_kubeconfig(source, attach.context)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def _plan_pool(self, name: str, pool: PoolConfig) -> PoolPlan:
        if not pool.selector:
            raise InputError(f"pools.{name}.selector: missing. Give the labels that pick this pool's nodes.")
        recipe, given = self._stack.config.recipe, pool.fabric
        known = known_instance_types(self._stack.config)
        hardware = presumed_instance_type(self._stack.config, name)
        base = profile_for(hardware, recipe.service, given.profile)
        # A default instance type does not describe nodes that have another network, or another number of devices.
        is_described = pool.instance_type or (
            hardware
            and base == profile_for(hardware)
            and (pool.gpus_per_node or hardware.gpus, given.devices or hardware.fabric_devices)
            == (hardware.gpus, hardware.fabric_devices)
        )
        memory = [item.gpu_memory_gib for item in known.values() if item.accelerator == recipe.accelerator]
        changes = given.model_dump(exclude={"profile", "devices"}, exclude_unset=True)
        changes |= {
            key: {**getattr(base, key), **changes[key]}
            for key in ("env", "host_paths", "annotations")
            if key in changes
        }
        return PoolPlan(
            nodes=pool.nodes or 0,
            selector=pool.selector,
            gpus_per_node=pool.gpus_per_node or (hardware.gpus if hardware else 8),
            devices_per_node=given.devices or (hardware.fabric_devices if hardware else 8),
            fabric=base.model_copy(update=changes),
            published=Published.of(hardware if is_described else None),
            hardware=Hardware.of(hardware)
            if is_described
            else Hardware(gpu_memory_gib=min(filter(None, memory), default=None)),
            # Another server means that the charts, and a driver among them, leave the old cluster.
            restarted_by={
                "attach": Choice.fixed(self._server, self._stack.deployed.outputs.get("cluster", {}).get("endpoint"))
            },
            topology_labels=levels_of(hardware) if pool.topology_labels is None else pool.topology_labels,
        )
