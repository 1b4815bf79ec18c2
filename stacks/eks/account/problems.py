"""Hold a stack against what the account offers. The preview and `gpuyard doctor` each ask AWS, and judge here."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from gpuyard.errors import Problem
from gpuyard.recipes.constraints import holds


def zone_problems(
    pool: str, wanted: str | None, instance_type: str, offered: Collection[str], zones: Mapping[str, str]
) -> Iterator[Problem]:
    """`offered` holds zone ids, and `zones` gives them by name."""
    path = f"pools.{pool}.zone"
    if not offered:
        yield Problem("aws:region", f"no zone here offers {instance_type}.", "Choose a region that has it.")
    elif wanted and wanted in zones:
        yield Problem(
            path, f"{wanted} is a zone name, which differs between accounts.", f"Give its id: {zones[wanted]}."
        )
    elif wanted and wanted not in offered:
        yield Problem(path, f"{wanted} does not offer {instance_type}.", f"Use one of {', '.join(sorted(offered))}.")


def system_type_problems(name: str, region: str, architectures: Collection[str]) -> Iterator[Problem]:
    """A type that the region lacks has no architectures."""
    if "x86_64" not in architectures:
        what = f"{name} is not an x86 type offered in {region}."
        yield Problem("cluster.systemInstanceType", what, "Use one such as m6i.xlarge.")


def node_version_problems(version: str, cluster_version: str) -> Iterator[Problem]:
    if not holds(f"<= {cluster_version}", version):
        yield Problem("cluster.version", f"nodes cannot be newer than the cluster's {cluster_version}.", "Lower it.")


def new_group_problems(pool: str, os: str, version: str, cluster_version: str) -> Iterator[Problem]:
    """For a node group that is about to be made. One with its own image, as on Ubuntu, names no version."""
    if os == "amazonlinux" and not holds(f">= {cluster_version}", version):
        what = (
            f"pool {pool} needs a new node group at {version}, and EKS makes one only at the cluster's own version, "
            f"{cluster_version}. Any old group would have been deleted first."
        )
        yield Problem("cluster.version", what, f'Set it to "{cluster_version}".')


def creator_problems(admin_roles: Iterable[str], caller: str) -> Iterator[Problem]:
    """For a cluster that `caller` is about to create."""

    def principal(arn: str) -> tuple[str, str, str]:
        """A session's ARN names its role without the role's path, and IAM takes names in any case."""
        *_, account, resource = arn.lower().split(":", 5)
        kind, *names = resource.split("/")
        return (account, "role", names[0]) if kind == "assumed-role" else (account, kind, "".join(names[-1:]))

    for role in admin_roles:
        if principal(role) == principal(caller):
            what = f"{role} is creating the cluster, which makes it an admin. EKS would refuse to add it again."
            yield Problem("cluster.adminRoles", what, "Remove it from the list.")


def addon_problems(addon: str, pinned: str | None, version: str, listed: Iterable[Any]) -> Iterator[Problem]:
    """`listed` holds the add-ons that DescribeAddonVersions gives for this name and Kubernetes version."""
    offered = [item["addonVersion"] for entry in listed for item in entry["addonVersions"]]
    if not offered:
        yield absent_addon(addon, version)
    elif pinned and pinned not in offered:
        what = f"EKS does not offer {pinned} for Kubernetes {version}."
        yield Problem(f"cluster.addons.{addon}.version", what, f"Use one such as {offered[0]}.")


def absent_version(version: str) -> Problem:
    return Problem("cluster.version", f"EKS does not offer {version}.", "Use a supported version.")


def absent_addon(addon: str, version: str) -> Problem:
    what = f"EKS has no such add-on for Kubernetes {version}."
    return Problem(f"cluster.addons.{addon}", what, "`aws eks describe-addon-versions` lists them.")


def absent_image(os: str, version: str) -> Problem:
    return Problem("cluster.version", f"no {os} GPU image is published for {version}.", "Use another version.")


def absent_ami(pool: str, image: str, region: str) -> Problem:
    return Problem(f"pools.{pool}.image", f"{image} is not in {region}.", "Give an AMI of this region.")


def absent_reservation(pool: str, id: str, region: str) -> Problem:
    return Problem(
        f"pools.{pool}.reservation", f"{id} is not in {region} for this account.", "Check the id and aws:region."
    )


def absent_cluster(name: str) -> Problem:
    return Problem("cluster.name", f"there is no EKS cluster {name!r} here.", "Check the name and aws:region.")
