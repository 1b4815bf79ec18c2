"""A GKE node pool of A4 machines on RoCE, in one zone."""

from collections.abc import Mapping, Sequence
from typing import NotRequired, TypedDict

import pulumi
import pulumi_gcp as gcp

from gpuyard.clouds.hardware import InstanceType
from gpuyard.components.arguments import check_arguments
from gpuyard.components.gcp.cluster import SCOPES
from gpuyard.components.gcp.network import Attachment
from gpuyard.labels import GPU_RESOURCE, pool_labels

DRIVER_VERSION = "LATEST"
"""An edit replaces every running pool."""

_LOCAL_SSDS = 32
_OF_A_NODE = (
    *("machineType", "imageType", "diskType", "diskSizeGb", "ephemeralStorageLocalSsdConfig", "gvnic"),
    *("serviceAccount", "guestAccelerators", "spot", "reservationAffinity"),
)
_RESTARTING = ["nodeLocations", "placementPolicy", "networkConfig", *(f"nodeConfig.{key}" for key in _OF_A_NODE)]


class GpuPoolArgs(TypedDict):
    cluster_id: pulumi.Input[str]
    zone: str
    node_account: pulumi.Input[str]
    attachments: Sequence[Attachment]
    instance_type: InstanceType
    nodes: int
    disk_gib: int
    reservation: str | None
    """As projects/PROJECT/reservations/NAME. Without one, the nodes are Spot: A4 is not sold on demand."""
    labels: NotRequired[Mapping[str, str]]
    keep_nodes: NotRequired[bool]
    """Leave the running nodes as they are, whatever the provider finds changed. Scaling and labels still apply."""


class GpuPool(pulumi.ComponentResource):
    node_pool: gcp.container.NodePool
    identity: pulumi.Output[str]
    """Changes whenever an update replaces the nodes."""

    def __init__(self, name: str, args: GpuPoolArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        check_arguments(self, name, args, GpuPoolArgs)
        super().__init__("gpuyard:gcp:GpuPool", name, None, opts)
        hardware, reservation = args["instance_type"], args["reservation"]
        self.node_pool = gcp.container.NodePool(
            f"{name}-nodes",
            name=name,
            cluster=args["cluster_id"],
            # The count is for each zone.
            node_locations=[args["zone"]],
            node_count=args["nodes"],
            # A full reservation has no spare slot.
            upgrade_settings={"max_surge": 0, "max_unavailable": 1},
            # A reservation has its own placement. Spot nodes get topology labels only with this.
            placement_policy=None if reservation else {"type": "COMPACT"},
            # Named one by one, since pools on GKE's automatic profile have been seen never to finish deleting.
            network_config={
                "enable_private_nodes": True,
                "additional_node_network_configs": [
                    {"network": item.vpc, "subnetwork": item.subnet} for item in args["attachments"]
                ],
            },
            node_config={
                "machine_type": hardware.name,
                "image_type": "COS_CONTAINERD",
                "disk_type": "hyperdisk-balanced",
                "disk_size_gb": args["disk_gib"],
                # Left out, GKE fills this in, and every update then replaces the pool.
                "ephemeral_storage_local_ssd_config": {"local_ssd_count": _LOCAL_SSDS},
                "gvnic": {"enabled": True},
                "service_account": args["node_account"],
                "oauth_scopes": SCOPES,
                "guest_accelerators": [
                    {
                        "type": f"nvidia-{hardware.accelerator}",
                        "count": hardware.gpus,
                        "gpu_driver_installation_config": {"gpu_driver_version": DRIVER_VERSION},
                    }
                ],
                "labels": {**args.get("labels", {}), **pool_labels(name)},
                "taints": [{"key": GPU_RESOURCE, "value": "present", "effect": "NO_SCHEDULE"}],
                "spot": not reservation,
                "reservation_affinity": {
                    "consume_reservation_type": "SPECIFIC_RESERVATION",
                    "key": "compute.googleapis.com/reservation-name",
                    "values": [reservation],
                }
                if reservation
                else {"consume_reservation_type": "NO_RESERVATION"},
            },
            opts=pulumi.ResourceOptions(
                parent=self,
                depends_on=opts.depends_on if opts else None,
                delete_before_replace=True,
                ignore_changes=_RESTARTING if args.get("keep_nodes") else None,
            ),
        )
        self.identity = pulumi.Output.json_dumps([self.node_pool.managed_instance_group_urls, args["disk_gib"]])
        self.register_outputs({"nodePool": self.node_pool.name})
