"""The GKE cloud: compose the Google components from a stack's config."""

import json
import shlex
from collections.abc import Mapping, Sequence

import pulumi
import pulumi_gcp as gcp

from gpuyard.clouds.registry import profile_for
from gpuyard.components.gcp.cluster import Cluster, gke_kubeconfig
from gpuyard.components.gcp.gpu_pool import DRIVER_VERSION, GpuPool
from gpuyard.components.gcp.network import Network
from gpuyard.components.remembered import Choice
from gpuyard.labels import POOL_LABEL
from gpuyard.recipes.preconditions import Fact
from gpuyard.stacks.config.loading import Stack
from gpuyard.stacks.contract.cloud import ClusterHandle, PoolHandle, PoolPlan, Unchanged
from gpuyard.stacks.contract.lookup_errors import asking
from gpuyard.stacks.gke.reservations import pool_sizes
from gpuyard.stacks.gke.settings import A4_ZONES, gke_settings
from gpuyard.topology.labels import levels_of
from gpuyard.validation.model.spec import Hardware, Published

_NAME = "gpuyard"


class Gke:
    settings = (
        *(f"cluster.{key}" for key in ("version", "publicCidrs", "systemNodes", "systemInstanceType")),
        *(f"pools.<name>.{key}" for key in ("reservation", "instanceType", "zone", "spot", "diskGib", "labels")),
    )

    def __init__(self, stack: Stack) -> None:
        self._config, self._settings = stack.config, gke_settings(stack)
        self._unchanged, self._deployed = Unchanged(), stack.deployed

    def facts(self) -> Mapping[str, Fact]:
        return {"K8s.server.version": Fact(self._settings.version, "cluster.version")}

    def plan(self) -> Mapping[str, PoolPlan]:
        if self._settings.zone not in A4_ZONES:
            pulumi.log.warn(f"Google did not list A4 in {self._settings.zone} in October 2026. Check the zone.")
        self._sizes = pool_sizes(self._config, self._settings)
        return {name: self._plan_pool(name) for name in self._config.pools}

    def existing_kubeconfig(self) -> None:
        return None

    def running_kubeconfig(self) -> str | None:
        made = self._deployed.all("gcp:container/cluster:Cluster").get(_NAME, {}).get("inputs")
        if not made:
            return None
        with asking(f"the cluster {made['name']}"):
            live = gcp.container.get_cluster(name=made["name"], location=made["location"])
        return gke_kubeconfig(made["name"], live.endpoint, live.master_auths[0].cluster_ca_certificate)

    def hold(self, unchanged: Unchanged) -> None:
        self._unchanged = unchanged

    def cluster(self, after: Sequence[pulumi.Resource]) -> ClusterHandle:
        settings = self._settings
        self._network = network = Network(
            _NAME,
            {"project": settings.project, "region": settings.region, "zone": settings.zone},
            pulumi.ResourceOptions(depends_on=list(after)),
        )
        self._cluster = cluster = Cluster(
            _NAME,
            {
                "project": settings.project,
                "region": settings.region,
                "zone": settings.zone,
                "version": settings.version,
                "network": network.primary.network,
                "subnet": network.primary.id,
                "attachments": network.attachments,
                "system_nodes": self._config.cluster.system_nodes,
                "system_machine_type": settings.system_machine_type,
                "public_cidrs": self._config.cluster.public_cidrs,
                "keep_cluster": self._unchanged.cluster,
            },
            # Private nodes need the NAT to pull images.
            pulumi.ResourceOptions(depends_on=[*after, network]),
        )
        flags = shlex.join(["--location", settings.region, "--project", settings.project])
        access = pulumi.Output.concat("gcloud container clusters get-credentials ", cluster.gke.name, " ", flags)
        outputs = {
            "service": "gke",
            "name": cluster.gke.name,
            "project": settings.project,
            "region": settings.region,
            "version": settings.version,
            "endpoint": pulumi.Output.concat("https://", cluster.gke.endpoint),
        }
        return ClusterHandle(cluster.kubeconfig, cluster.provider, [cluster], cluster.gke, access, outputs)

    def pool(self, name: str, after: Sequence[pulumi.Resource]) -> PoolHandle:
        config, settings = self._config.pools[name], self._settings
        reservation = str(settings.reservations[name]) if name in settings.reservations else None
        pool = GpuPool(
            name,
            {
                "cluster_id": self._cluster.gke.id,
                "zone": settings.zone,
                "node_account": self._cluster.node_account,
                "attachments": self._network.attachments,
                "instance_type": settings.hardware,
                "nodes": self._sizes[name],
                "disk_gib": config.disk_gib,
                "reservation": reservation,
                "labels": config.labels,
                "keep_nodes": name in self._unchanged.pools,
            },
            pulumi.ResourceOptions(depends_on=list(after)),
        )
        outputs = {
            "instance_type": settings.hardware.name,
            "zone": settings.zone,
            "capacity": "reservation" if reservation else "spot",
            "reservation": reservation,
            "node_group": pool.node_pool.name,
        }
        return PoolHandle([pool], pool.identity, outputs)

    def _plan_pool(self, name: str) -> PoolPlan:
        pool, settings, path = self._config.pools[name], self._settings, f"pools.{name}"
        restarted_by = {
            "gcp:project": settings.project,
            "gcp:region": settings.region,
            f"{path}.zone": settings.zone,
            f"{path}.instanceType": settings.hardware.name,
            f"{path}.spot": pool.spot,
            f"{path}.reservation": str(settings.reservations.get(name)),
            f"{path}.diskGib": pool.disk_gib,
            "GKE's driver version": DRIVER_VERSION,
        }
        # The pool's instance group then makes the machine again.
        flags = shlex.join(["--zone", settings.zone, "--project", settings.project])
        return PoolPlan(
            nodes=self._sizes[name],
            selector={POOL_LABEL: name},
            gpus_per_node=settings.hardware.gpus,
            devices_per_node=settings.hardware.fabric_devices,
            fabric=profile_for(settings.hardware),
            published=Published.of(settings.hardware),
            hardware=Hardware.of(settings.hardware),
            replace_command=f"gcloud compute instances delete {{instance_id}} {flags}",
            topology_labels=levels_of(settings.hardware),
            cluster_replaced_by=("gcp:project", "gcp:region", f"{path}.zone"),
            restarted_by={key: Choice.fixed(json.dumps(value)) for key, value in restarted_by.items()},
        )
