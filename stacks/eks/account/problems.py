"""Compare a stack with what the account offers. The preview and `gpuyard doctor` each ask AWS, and judge here."""

from collections.abc import Iterable, Iterator

from gpuyard.errors import Problem
from gpuyard.recipes.constraints import satisfies


def node_version_problems(version: str, cluster_version: str) -> Iterator[Problem]:
    if not satisfies(f"<= {cluster_version}", version):
        yield Problem("cluster.version", f"nodes cannot be newer than the cluster's {cluster_version}.", "Lower it.")


def new_group_problems(pool: str, os: str, version: str, cluster_version: str) -> Iterator[Problem]:
    """For a node group that is about to be made. One with its own image, as on Ubuntu, names no version."""
    if os == "amazonlinux" and not satisfies(f">= {cluster_version}", version):
        what = (
            f"pool {pool} needs a new node group at {version}, and EKS makes one only at the cluster's own version, "
            f"{cluster_version}. Any old group would have been deleted first."
        )
        yield Problem("cluster.version", what, f'Set it to "{cluster_version}".')


def creator_problems(roles: Iterable[str], caller: str, path: str = "cluster.adminRoles") -> Iterator[Problem]:
    """For a cluster that `caller` is about to create."""

    def principal(arn: str) -> tuple[str, str, str]:
        """A session's ARN names its role without the role's path, and IAM takes names in any case."""
        *_, account, resource = arn.lower().split(":", 5)
        kind, *names = resource.split("/")
        return (account, "role", names[0]) if kind == "assumed-role" else (account, kind, "".join(names[-1:]))

    for role in roles:
        if principal(role) == principal(caller):
            what = f"{role} is creating the cluster, which makes it an admin. EKS would refuse to add it again."
            yield Problem(path, what, "Remove it from the list.")


def addon_problems(addon: str, pinned: str | None, version: str, offered: list[str]) -> Iterator[Problem]:
    """`offered` lists the add-on's versions that EKS has for this Kubernetes version."""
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


def absent_cluster(name: str) -> Problem:
    return Problem("cluster.name", f"there is no EKS cluster {name!r} here.", "Check the name and aws:region.")
