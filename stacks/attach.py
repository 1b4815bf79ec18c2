"""Any existing cluster: install the recipe, and run the gate on nodes that this stack did not create."""

from collections.abc import Mapping, Sequence

import pulumi
import pulumi_kubernetes as k8s

from gpuyard.errors import InputError
from gpuyard.hardware import INSTANCE_TYPES, default_instance_type
from gpuyard.recipes.preconditions import Fact
from gpuyard.stacks.cloud import ClusterHandle, PoolHandle, PoolPlan
from gpuyard.stacks.config import PoolConfig
from gpuyard.stacks.loading import Problems, Stack
from gpuyard.validation.fabric import PROFILES, efa_profile
from gpuyard.validation.kubeconfig import load_kubeconfig, server_of
from gpuyard.validation.spec import Published

_DEFAULT_PROFILES = {"eks": "efa"}


class Attach:
    settings = ("attach", *(f"pools.<name>.{key}" for key in ("selector", "fabric", "gpusPerNode", "instanceType")))

    def __init__(self, stack: Stack) -> None:
        self._stack, attach = stack, stack.config.attach
        assert attach.kubeconfig
        source = (
            attach.kubeconfig
            if "\n" in attach.kubeconfig or attach.kubeconfig[0] == "{"
            else stack.path(attach.kubeconfig)
        )
        try:
            self._kubeconfig = load_kubeconfig(source, attach.context)
        except InputError as error:
            raise InputError(f"attach.kubeconfig: {error}") from None

    def facts(self) -> Mapping[str, Fact]:
        return {}

    def plan(self) -> Mapping[str, PoolPlan]:
        problems, plans = Problems(), {}
        for name, pool in self._stack.config.pools.items():
            with problems.gathering():
                plans[name] = self._plan_pool(name, pool)
        problems.raise_any()
        return plans

    def existing_kubeconfig(self) -> str:
        return self._kubeconfig

    def cluster(self, after: Sequence[pulumi.Resource]) -> ClusterHandle:
        kubeconfig, server = pulumi.Output.secret(self._kubeconfig), server_of(self._kubeconfig)
        provider = k8s.Provider("gpuyard", kubeconfig=kubeconfig, cluster_identifier=server)
        outputs = {"service": self._stack.config.recipe.service, "endpoint": server, "attached": True}
        return ClusterHandle(kubeconfig, provider, [], None, "the kubeconfig in attach.kubeconfig", outputs)

    def pool(self, name: str, after: Sequence[pulumi.Resource]) -> PoolHandle:
        return PoolHandle([], "", {"selector": self._stack.config.pools[name].selector})

    def _plan_pool(self, name: str, pool: PoolConfig) -> PoolPlan:
        if not pool.selector:
            raise InputError(f"pools.{name}.selector: missing. Give the labels that pick this pool's nodes.")
        recipe, given = self._stack.config.recipe, pool.fabric
        hardware = INSTANCE_TYPES.get(pool.instance_type or "") or default_instance_type(
            recipe.service, recipe.accelerator
        )
        chosen = given.profile or _DEFAULT_PROFILES.get(recipe.service, "infiniband")
        base = efa_profile(hardware) if hardware and chosen == "efa" else PROFILES[chosen]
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
            published=Published(pair=hardware.pair_busbw, ring=hardware.ring_busbw) if hardware else Published(),
        )
