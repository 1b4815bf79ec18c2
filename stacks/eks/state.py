"""What Pulumi's state says that an EKS stack has made. No other EKS module reads the raw state."""

import re
from functools import cached_property
from typing import Any, NamedTuple

from gpuyard.components.aws.node_group_retry import ATTEMPT_TAG
from gpuyard.components.remembered import REMEMBERED
from gpuyard.components.roll_diff import stored_groups
from gpuyard.labels import REGION_TAG
from gpuyard.project.state import MEASUREMENT, SLURM_WORKERS, Deployment, is_ours
from gpuyard.support.trees import lookup

NAME = "gpuyard"
"""The Pulumi name of the stack's network, its cluster, and each other component that it has one of."""
SYSTEM_GROUP, SHARED, SHARED_ZONE = f"{NAME}-system", f"{NAME}-shared", f"{NAME}-shared.zone"
NODE_GROUP = "aws:eks/nodeGroup:NodeGroup"


def group_name(pool: str, number: int) -> str:
    """A pool's first node group has the pool's name. No pool's name has an underscore, so no other name can clash."""
    return pool if number == 1 else f"{pool}_{number}"


class StoredCluster(NamedTuple):
    name: str
    version: str | None
    is_public: bool
    public_cidrs: list[str] | None
    was_declared_public: bool
    kms_key: str | None


class StoredGroup(NamedTuple):
    cluster: str
    name: str
    attempt: int
    subnet_ids: list[str]
    desired_size: int | None
    auto_repair: bool | None
    """None if the group was never given the setting."""


class StoredTemplate(NamedTuple):
    reservation: str | None
    placement_group: str | None
    """The Pulumi name of the stack's own placement group, if the template uses one."""
    uses_own_security_group: bool


class StoredFileSystem(NamedTuple):
    id: str
    size_gib: int
    region: str | None
    kms_key: str | None
    vpc_id: str | None
    linked_bucket: str | None
    may_be_deleted: bool


class EksState:
    def __init__(self, deployed: Deployment) -> None:
        self._deployed = deployed

    @cached_property
    def cluster(self) -> StoredCluster | None:
        if not (made := self._entry("aws:eks/cluster:Cluster", NAME)):
            return None
        return StoredCluster(
            made["id"],
            lookup(made, "outputs.version"),
            lookup(made, "outputs.vpcConfig.endpointPublicAccess"),
            lookup(made, "outputs.vpcConfig.publicAccessCidrs"),
            lookup(made, "inputs.vpcConfig.endpointPublicAccess"),
            lookup(made, "inputs.encryptionConfig.provider.keyArn"),
        )

    @cached_property
    def groups(self) -> dict[str, StoredGroup]:
        """By Pulumi name: SYSTEM_GROUP, or a GPU group's own name followed by `-nodes`."""
        return {
            name: StoredGroup(
                made["id"].partition(":")[0],
                made["id"].partition(":")[2],
                int(lookup(made, "inputs.tags", {}).get(ATTEMPT_TAG, 1)),
                lookup(made, "inputs.subnetIds", []),
                lookup(made, "outputs.scalingConfig.desiredSize"),
                lookup(made, "inputs.nodeRepairConfig.enabled"),
            )
            for name, made in self._deployed.all(NODE_GROUP).items()
        }

    @cached_property
    def file_system(self) -> StoredFileSystem | None:
        if not (made := self._entry("aws:fsx/lustreFileSystem:LustreFileSystem", SHARED)):
            return None
        link = self._entry("aws:fsx/dataRepositoryAssociation:DataRepositoryAssociation", SHARED)
        return StoredFileSystem(
            made["id"],
            int(lookup(made, "outputs.storageCapacity", made["inputs"]["storageCapacity"])),
            _region(made),
            made["inputs"].get("kmsKeyId"),
            lookup(self._entry("aws:ec2/securityGroup:SecurityGroup", SHARED), "inputs.vpcId"),
            lookup(link, "inputs.dataRepositoryPath"),
            self._data_guard.get("disposable", True),
        )

    def has_stopped_at_data(self, *, runs_slurm: bool) -> bool:
        """Whether the state has the data guard, and lacks what an update makes last, as after a stopped destroy.

        That destroy dropped from state the objects that were to go with the cluster, and left them in the cluster.
        """
        return bool(self._data_guard) and not self._deployed.all(SLURM_WORKERS if runs_slurm else MEASUREMENT)

    @property
    def vanished_file_system(self) -> str:
        """The id of a file system that the data guard still names, and that a refresh has dropped from state."""
        return "" if self.file_system else self._data_guard.get("file_system", "")

    @property
    def own_vpc(self) -> tuple[str | None, str | None]:
        """The id and the address range of the VPC that the stack made."""
        made = self._entry("aws:ec2/vpc:Vpc", f"{NAME}-vpc")
        return made.get("id"), lookup(made, "inputs.cidrBlock")

    @property
    def admitted_cidrs(self) -> set[str]:
        rules = self._deployed.all("aws:vpc/securityGroupIngressRule:SecurityGroupIngressRule").values()
        return {rule["inputs"].get("cidrIpv4") for rule in rules}

    @property
    def disposable_bucket(self) -> tuple[str | None, str | None]:
        """The name and region of the checkpoint bucket, if deleting the bucket would delete its objects."""
        made = self._entry("aws:s3/bucket:Bucket", f"{NAME}-checkpoints")
        return (made["id"], _region(made)) if lookup(made, "inputs.forceDestroy") else (None, None)

    @property
    def bucket_users(self) -> list[tuple[str, str]]:
        """Each namespace and service account that may use the checkpoint bucket."""
        return [
            (made["inputs"]["namespace"], made["inputs"]["serviceAccount"])
            for name, made in sorted(
                self._deployed.all("aws:eks/podIdentityAssociation:PodIdentityAssociation").items()
            )
            if name.partition("/")[0] == f"{NAME}-checkpoints"
        ]

    @property
    def admitted_roles(self) -> set[str]:
        return {
            made["inputs"]["principalArn"] for made in self._deployed.all("aws:eks/accessEntry:AccessEntry").values()
        }

    @property
    def logged_cluster(self) -> str | None:
        """The name of the cluster that the stack's log group is for."""
        made = self._entry("aws:cloudwatch/logGroup:LogGroup", f"{NAME}-audit")
        return made["inputs"]["name"].split("/")[3] if made else None

    @property
    def claims(self) -> list[tuple[str, str, bool]]:
        """Each volume claim's namespace and name, and whether the claim is for /shared."""
        return [
            (made["inputs"]["metadata"]["namespace"], made["inputs"]["metadata"]["name"], name.startswith(f"{SHARED}/"))
            for name, made in sorted(self._deployed.all("kubernetes:core/v1:PersistentVolumeClaim").items())
            if "::gpuyard:kubernetes:Volumes$" in made["urn"]
        ]

    @property
    def suppliable_ids(self) -> set[str]:
        """The ids, in lower case, of the stack's resources of the kinds that a user can also supply."""
        kinds = (":Cluster", ":Subnet", ":Role", ":SecurityGroup", "FileSystem")
        made = (item for item in self._deployed.resources if item.get("custom") and is_ours(item))
        return {item["id"].lower() for item in made if item["type"].endswith(kinds)}

    def numbers_of(self, pool: str) -> list[int]:
        """The numbers of the pool's node groups."""
        found = (re.fullmatch(rf"{re.escape(pool)}(?:_(\d+))?-nodes", name) for name in self.groups)
        return sorted(int(match[1] or 1) for match in found if match)

    def current_group(self, pool: str) -> str:
        """The name of the pool's latest group. Until a roll has made its new group, that is the old one."""
        number, old, _ = stored_groups(self._deployed.guarded_pools.get(pool, {}))
        return group_name(pool, old if old and number not in self.numbers_of(pool) else number)

    def made_group(self, group: str) -> bool:
        """Whether the stack file made the group. A GpuPool that the user declares has no remembered zone."""
        return bool(self._entry(REMEMBERED, f"{group}-zone"))

    def template_of(self, group: str) -> StoredTemplate:
        inputs = self._entry("aws:ec2/launchTemplate:LaunchTemplate", f"{group}-nodes").get("inputs", {})
        placements = self._deployed.all("aws:ec2/placementGroup:PlacementGroup")
        own = self._entry("aws:ec2/securityGroup:SecurityGroup", f"{group.partition('_')[0]}-efa").get("id")
        return StoredTemplate(
            lookup(inputs, "capacityReservationSpecification.capacityReservationTarget.capacityReservationId"),
            next(
                (name for name, made in placements.items() if made["id"] == lookup(inputs, "placement.groupName")), None
            ),
            any(own in item.get("securityGroups", []) for item in inputs.get("networkInterfaces", [])),
        )

    def has_start_scheduled(self, group: str) -> bool:
        return bool(self._entry("aws:autoscaling/schedule:Schedule", f"{group}-start"))

    @property
    def has_node_role(self) -> bool:
        return bool(self._entry("aws:iam/role:Role", f"{NAME}-node"))

    def remembered(self, name: str) -> tuple[str | None, str | None]:
        """The key and the value of a `Remembered` resource."""
        made = self._entry(REMEMBERED, name)
        return lookup(made, "inputs.key"), lookup(made, "outputs.value")

    def addon_version(self, addon: str) -> str | None:
        return lookup(self._entry("aws:eks/addon:Addon", f"{NAME}-{addon}"), "inputs.addonVersion")

    def addon_is_configured(self, addon: str) -> bool:
        return bool(lookup(self._entry("aws:eks/addon:Addon", f"{NAME}-{addon}"), "inputs.configurationValues"))

    def expiry_of(self, group: str) -> str | None:
        return lookup(self._entry("aws:scheduler/schedule:Schedule", f"{NAME}-expire-{group}"), "inputs.startDate")

    @property
    def _data_guard(self) -> dict[str, Any]:
        return self._entry("pulumi-python:dynamic/gpuyard:DataGuard", SHARED).get("outputs", {})

    def _entry(self, type: str, name: str) -> dict[str, Any]:
        return self._deployed.all(type).get(name, {})


def _region(entry: dict[str, Any]) -> str | None:
    return lookup(entry, "inputs.tags", {}).get(REGION_TAG)
