"""A stack's shared file system and data sets: refuse the edits that would lose files, then declare them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pulumi

from gpuyard.components.aws.data_guard import DataGuard, what_goes
from gpuyard.components.aws.datasets import dataset_mount
from gpuyard.components.aws.s3_location import S3Location
from gpuyard.components.aws.shared_file_system import SharedFileSystem
from gpuyard.components.remembered import REMEMBERED, Choice, Remembered
from gpuyard.components.restart_diff import Loss
from gpuyard.fabric.mounts import Mount
from gpuyard.labels import REGION_TAG
from gpuyard.stacks.config.loading import Problems, Stack
from gpuyard.stacks.contract.cloud import StorageAccess
from gpuyard.stacks.declare.schedulers import job_namespaces
from gpuyard.stacks.eks.account.live_state import NAME
from gpuyard.stacks.eks.account.supplied_storage import require_bucket, supplied_file_system
from gpuyard.stacks.eks.checks.state_mismatch import confirm_file_system
from gpuyard.stacks.eks.config.model import eks_config
from gpuyard.stacks.eks.config.resolved import EksSettings
from gpuyard.stacks.eks.declare.cluster import Site
from gpuyard.stacks.eks.plan import Lookups
from gpuyard.support.trees import lookup

_SHARED, _ZONE = f"{NAME}-shared", f"{NAME}-shared.zone"
_CHECKPOINTS, _VOLUMES = f"{NAME}-checkpoints", "::gpuyard:kubernetes:Volumes$"
_GUARD = "pulumi-python:dynamic/gpuyard:DataGuard"


class Storage:
    """Making it may raise InputError, and declares nothing."""

    def __init__(self, stack: Stack, settings: EksSettings, lookups: Lookups) -> None:
        self._config, self._deployed = eks_config(stack.config), stack.deployed
        self._settings, self._lookups, self._namespaces = settings, lookups, job_namespaces(stack)
        self._existing = self._stored("aws:fsx/lustreFileSystem:LustreFileSystem")
        link = self._stored("aws:fsx/dataRepositoryAssociation:DataRepositoryAssociation")
        self._linked: str | None = lookup(link, "inputs.dataRepositoryPath")
        self._made: SharedFileSystem | None = None
        self.mounts: dict[str, pulumi.Output[Mount]] = {}
        storage, problems = self._config.storage, Problems(list(self._replacing_edits()))
        buckets = {f"storage.datasets.{name}": url for name, url in storage.datasets.items()}
        for path, url in {"storage.shared.bucket": storage.shared.bucket, **buckets}.items():
            if url:
                with problems.gathering():
                    require_bucket(path, url, settings.region)
        self._supplied: Mount | None = None
        if storage.shared.id:
            with problems.gathering():
                self._supplied = supplied_file_system(storage.shared.id, lookups.subnets[0].vpc_id, settings)
        problems.raise_any()

    def losses(self) -> list[Loss]:
        storage, losses = self._config.storage, []
        if self._existing and not storage.shared.size_gib:
            losses.append(Loss(what_goes(self._existing["id"], self._linked)))
        bucket = self._stored("aws:s3/bucket:Bucket", _CHECKPOINTS)
        # State decides how a resource is deleted, whatever this update's settings say.
        if lookup(bucket, "inputs.forceDestroy") and not (storage.checkpoints and self._stays_in_region(bucket)):
            advice = "To keep it, undo the edit, remove only storage.deleteOnDestroy, and run `pulumi up` first."
            losses.append(Loss(f"the checkpoint bucket {bucket['id']}, with every object in it", advice))
        return losses

    def withdrawn(self) -> list[StorageAccess]:
        storage, namespaces, withdrawn = self._config.storage, self._namespaces, []
        kept = {mount.claim for mount in [*self._datasets(), *([self._supplied] if self._supplied else [])]}
        for name, item in sorted(self._deployed.all("kubernetes:core/v1:PersistentVolumeClaim").items()):
            metadata = item["inputs"]["metadata"]
            namespace, claim = metadata["namespace"], metadata["name"]
            is_own_shared = self._existing and storage.shared.size_gib and name.startswith(f"{_SHARED}/")
            if _VOLUMES in item["urn"] and not (namespace in namespaces and (is_own_shared or claim in kept)):
                withdrawn.append(StorageAccess(f"the claim {namespace}/{claim}", namespace, claim=claim))
        if identity := self._stored("aws:eks/podIdentityAssociation:PodIdentityAssociation", _CHECKPOINTS):
            namespace, account = identity["inputs"]["namespace"], identity["inputs"]["serviceAccount"]
            if not storage.checkpoints or (namespace, account) != (storage.namespace, storage.service_account):
                what = f"the access of the service account {namespace}/{account} to the checkpoint bucket"
                withdrawn.append(StorageAccess(what, namespace, service_account=account))
        return withdrawn

    def declare(self, site: Site, tags: Mapping[str, str], after: Sequence[pulumi.Resource]) -> dict[str, Any] | None:
        """Fills `mounts`, and returns the `storage` entry of the `cluster` output."""
        storage, shared = self._config.storage, self._config.storage.shared
        described: dict[str, Any] | None = None
        if shared.size_gib:
            guarded = pulumi.ResourceOptions(depends_on=list(after))
            zone = Remembered(_ZONE, Choice.fixed(self._zone()), guarded).value
            self._made = SharedFileSystem(
                NAME,
                {
                    "vpc_id": site.vpc_id,
                    "subnet_id": site.subnet_of(zone),
                    "client_group_id": site.security_group_id,
                    "owns_client_group": site.owned is not None,
                    "size_gib": shared.size_gib,
                    "throughput": shared.throughput,
                    "bucket": shared.bucket,
                    # A testbed inherits its stack's bucket, and CI must not overwrite what production keeps there.
                    "exports": not self._config.testbed.id,
                    "kms_key_arn": self._config.kms_key_arn,
                    "tags": tags,
                },
                guarded,
            )
            if self._existing:
                confirm_file_system(self._made.file_system, self._settings)
            self.mounts["shared"] = self._made.mount
            described = {"id": self._made.id, "zone": zone.apply(lambda chosen: chosen.split()[0])}
            described |= {"size_gib": shared.size_gib, "bucket": shared.bucket}
        elif self._supplied:
            self.mounts["shared"], described = pulumi.Output.from_input(self._supplied), {"id": shared.id}
        for mount in self._datasets():
            self.mounts[mount.name] = pulumi.Output.from_input(mount)
        if not self.mounts:
            return None
        earlier = lookup(self._deployed.outputs, "cluster.storage") or {}
        return {
            "namespace": storage.namespace,
            # Its jobs' checkpoint folders have no namespace in their names, so no other may take its place.
            "first_namespace": earlier.get("first_namespace") or earlier.get("namespace") or storage.namespace,
            "shared": described,
            "datasets": storage.datasets,
            "claims": pulumi.Output.all(*self.mounts.values()).apply(
                lambda known: {mount.path: mount.claim for mount in known}
            ),
            "cost_per_hour": round(self._settings.storage_cost_per_hour, 2),
        }

    def guard(self, after: Sequence[pulumi.Resource]) -> list[pulumi.Resource]:
        if self._made is None:
            return []
        storage, opts = self._config.storage, pulumi.ResourceOptions(depends_on=[self._made, *after])
        is_testbed = bool(self._config.testbed.id)
        copy = None if is_testbed else storage.shared.bucket
        gone = "" if self._existing else lookup(self._stored(_GUARD), "outputs.file_system", "")
        return [DataGuard(_SHARED, self._made.id, copy, storage.delete_on_destroy or is_testbed, gone, opts)]

    def _datasets(self) -> list[Mount]:
        datasets = sorted(self._config.storage.datasets.items())
        return [dataset_mount(name, S3Location.parse(url), self._settings.region) for name, url in datasets]

    def _stays_in_region(self, stored: Mapping[str, Any]) -> bool:
        return stored["inputs"].get("tags", {}).get(REGION_TAG, self._settings.region) == self._settings.region

    def _stored(self, type: str, name: str = _SHARED) -> dict[str, Any]:
        return self._deployed.all(type).get(name, {})

    def _zone(self) -> str:
        """The first pool's until the file system exists, and from then on its own."""
        zones = {
            name: pool.zone.settle(*(lookup(stored, path) for path in ("inputs.key", "outputs.value")))
            for name, pool in sorted(self._lookups.pools.items())
            for stored in [self._stored(REMEMBERED, f"{name}-zone")]
        }
        own = lookup(self._stored(REMEMBERED, _ZONE), "outputs.value") if self._existing else None
        zone = own or next(iter(zones.values()))
        home = zone.split()[0]
        for name in (name for name, other in zones.items() if other.split()[0] != home):
            pulumi.log.warn(f"pools.{name} is not in {home}, where /shared is. Traffic between zones is billed.")
        return zone

    def _replacing_edits(self) -> Iterator[str]:
        config, shared = self._config, self._config.storage.shared
        if not self._existing:
            return
        id, made = self._existing["id"], self._existing["inputs"]
        if not shared.size_gib:
            if not lookup(self._stored(_GUARD), "outputs.disposable", True):
                yield (
                    f"storage.shared.sizeGib: removing it deletes {what_goes(id, self._linked)}. Put it back. "
                    "To delete them, first run `pulumi up` with storage.deleteOnDestroy set to true."
                )
            return
        lost = f"That would replace {id}, and lose its files."
        size = int(lookup(self._existing, "outputs.storageCapacity", made["storageCapacity"]))
        if shared.size_gib < size:
            yield f"storage.shared.sizeGib: {shared.size_gib} would shrink it. {lost} Give {size} or more."
        if not self._stays_in_region(self._existing):
            yield f"aws:region: /shared is in {made['tags'][REGION_TAG]}. {lost} Undo the edit."
        if (key := made.get("kmsKeyId")) != config.kms_key_arn:
            yield f"kmsKeyArn: /shared was made with {key or 'no key of yours'}. {lost} Undo the edit."
        if (vpc := lookup(self._stored("aws:ec2/securityGroup:SecurityGroup"), "inputs.vpcId")) != self._vpc():
            path = "cluster.name" if config.cluster.name else "network"
            yield f"{path}: /shared is in {vpc}, which the stack would leave. {lost} Undo the edit."
        if self._linked and self._linked.rstrip("/") != (shared.bucket or "").rstrip("/"):
            yield (
                f"storage.shared.bucket: /shared is linked to {self._linked}, and without that link it would lose "
                "the files that it has not loaded or exported yet. Undo the edit."
            )

    def _vpc(self) -> str | None:
        """After this update. None for one that does not exist yet."""
        if self._lookups.subnets:
            return self._lookups.subnets[0].vpc_id
        own = self._stored("aws:ec2/vpc:Vpc", f"{NAME}-vpc")
        return own["id"] if lookup(own, "inputs.cidrBlock") == self._config.network.cidr else None
