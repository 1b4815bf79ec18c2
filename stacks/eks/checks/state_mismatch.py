"""Notice an update that AWS refused. The provider stores the new value anyway, and never asks for it again."""

import math
from collections.abc import Iterator
from typing import Any

import pulumi
import pulumi_aws as aws

from gpuyard.recipes.constraints import satisfies
from gpuyard.stacks.eks.account.live_state import Group, LiveState
from gpuyard.stacks.eks.config.resolved import EksSettings

_REMEDY = "AWS refused an earlier update, or it was changed by hand. Run `pulumi up --refresh` to ask for it again."


def confirmed_version(cluster: aws.eks.Cluster, live: LiveState) -> pulumi.Output[str]:
    """The cluster's version, which fails if the cluster still differs from its state. Pools wait for it."""
    stored = None if pulumi.runtime.is_dry_run() else live.stored_cluster
    if (
        live.cluster
        and stored
        and any(_differences(live.cluster, stored.version, stored.is_public, stored.public_cidrs))
    ):
        now = cluster.version, cluster.vpc_config.endpoint_public_access, cluster.vpc_config.public_access_cidrs
        known = pulumi.Output.all(aws.eks.get_cluster_output(name=cluster.name), *now)
        return known.apply(lambda values: _fail(list(_differences(*values))) or values[1])
    return cluster.version


def confirm_size(
    setting: str, node_group: aws.eks.NodeGroup, group: Group, *, at_most: float = math.inf
) -> pulumi.Output[None]:
    """Fail the update if a group's node count differs from its state. Whatever uses the result is then skipped."""
    stored = group.stored and group.stored.desired_size
    # EKS lags behind Auto Scaling, whose size a scale-in has brought down to `at_most` by now.
    sizes = (group.live.scaling_configs[0].desired_size, min(group.size, at_most)) if group.live else (stored,)
    if stored in sizes or pulumi.runtime.is_dry_run():
        return pulumi.Output.from_input(None)

    def compare(actual: float, believed: float) -> None:
        _fail([] if actual == believed else [f"{setting}: Pulumi's state says {believed:g}, and EKS has {actual:g}."])

    live = aws.eks.get_node_group_output(
        cluster_name=node_group.cluster_name, node_group_name=node_group.node_group_name
    )
    after = pulumi.Output.all(live.scaling_configs[0].desired_size, node_group.scaling_config.desired_size)
    return after.apply(lambda known: compare(*known))


def confirm_file_system(files: aws.fsx.LustreFileSystem, settings: EksSettings) -> None:
    """Fail if /shared's size or throughput differs from state. The provider has no lookup for it, so use boto3."""
    from gpuyard.stacks.eks.clients import AWS_ERRORS  # Other updates need no boto3.

    def compare(id: str, size: float, throughput: float) -> None:
        try:
            (live,) = settings.clients(attempts=3)("fsx").describe_file_systems(FileSystemIds=[id])["FileSystems"]
        except AWS_ERRORS as error:
            pulumi.log.warn(f"storage.shared: not compared with FSx. {error}")
            return
        pairs = {
            "sizeGib": (size, live["StorageCapacity"]),
            "throughput": (throughput, live["LustreConfiguration"]["PerUnitStorageThroughput"]),
        }
        _fail(
            [
                f"storage.shared.{key}: Pulumi's state says {believed:.0f}, and FSx has {actual}."
                for key, (believed, actual) in pairs.items()
                if believed != actual
            ]
        )

    if not pulumi.runtime.is_dry_run():
        stored = pulumi.Output.all(files.id, files.storage_capacity, files.per_unit_storage_throughput)
        stored.apply(lambda known: compare(*known))


def _differences(live: aws.eks.GetClusterResult, version: str | None, is_public: Any, cidrs: Any) -> Iterator[str]:
    # A newer live version is EKS's own upgrade, which no update could undo.
    if version and not satisfies(f">= {version}", live.version):
        yield f"cluster.version: Pulumi's state says {version}, and EKS runs {live.version}."
    actual = _admitted(live.vpc_config.endpoint_public_access, live.vpc_config.public_access_cidrs)
    if actual != (believed := _admitted(is_public, cidrs)):
        yield f"cluster.publicCidrs: Pulumi's state says that the public endpoint is {believed}, and it is {actual}."


def _admitted(is_public: Any, cidrs: Any) -> str:
    return f"open to {', '.join(sorted(set(cidrs or ['0.0.0.0/0'])))}" if is_public else "closed"


def _fail(differences: list[str]) -> None:
    if differences:
        raise pulumi.RunError("\n".join([*differences, _REMEDY]))
