"""Find the IAM roles that `teams` names, and the Kubernetes groups that each role gets."""

import re

import pulumi
import pulumi_aws as aws

from gpuyard.errors import InputError
from gpuyard.stacks.config.loading import Problems
from gpuyard.stacks.contract.lookup_errors import asking, unless_absent
from gpuyard.stacks.eks.config.model import EksConfig
from gpuyard.stacks.eks.state import EksState
from gpuyard.teams.rights import team_group

_SSO_PATH, _SSO_PREFIX = "/aws-reserved/sso.amazonaws.com/", "AWSReservedSSO_"


def groups_by_role(config: EksConfig, state: EksState, cluster: str | None) -> dict[str, list[str]]:
    """EKS allows a role one access entry, so that entry has all of its teams. `cluster` names one that exists."""
    groups: dict[str, list[str]] = {}
    problems = Problems()
    for name, team in sorted(config.teams.items()):
        for given in team.roles:
            with problems.gathering():
                if (arn := _whole_arn(f"teams.{name}.roles", given, state.admitted_roles)) is None:
                    continue
                groups[arn] = list(dict.fromkeys([*groups.get(arn, []), team_group(name)]))
                if cluster and arn not in state.admitted_roles and _has_entry(cluster, arn):
                    raise InputError(
                        f"teams.{name}.roles: {arn} has an access entry that this stack did not make, and EKS allows "
                        f"only one. Remove the role here. Unless it is an admin, add {team_group(name)} to that "
                        "entry's Kubernetes groups."
                    )
    problems.raise_any()
    return groups


def _has_entry(cluster: str, arn: str) -> bool:
    return bool(
        unless_absent(
            f"the access entry of {arn}", lambda: aws.eks.get_access_entry(cluster_name=cluster, principal_arn=arn)
        )
    )


def _whole_arn(path: str, given: str, admitted: set[str]) -> str | None:
    """EKS refuses an Identity Center role without its path, which the ARN of a session lacks."""
    name = given.rpartition("/")[2]
    if given.startswith("arn:") and (_SSO_PATH in given or not name.startswith(_SSO_PREFIX)):
        return given
    pattern = re.escape(name) if given.startswith("arn:") else f"{_SSO_PREFIX}{re.escape(name)}_[0-9a-f]{{16}}"
    with asking("Identity Center's roles"):
        found = aws.iam.get_roles(name_regex=f"^{pattern}$", path_prefix=_SSO_PATH).arns
    if not found and any(re.fullmatch(pattern, arn.rpartition("/")[2]) for arn in admitted):
        # Somebody else's edit in Identity Center must not stop an update, which may be emptying a pool.
        pulumi.log.warn(f"{path}: {name} is no longer assigned to this account, and loses its access. Remove it.")
        return None
    if len(found) != 1:
        raise InputError(
            f"{path}: {name} matches {len(found)} of Identity Center's roles in this account. "
            "Give a permission set that is assigned to the account, or a role's whole ARN."
        )
    return found[0]
