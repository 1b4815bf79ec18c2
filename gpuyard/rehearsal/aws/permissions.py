"""Judge a call that a pod makes with its role, by that role's policies."""

import json
from fnmatch import fnmatchcase
from typing import Any

from gpuyard.rehearsal.aws.account import Account
from gpuyard.rehearsal.provider import Props, Rejected


def require_permission(account: Account, role: str, action: str, given: Props) -> None:
    policies = account.store.find("RolePolicy", role=role)
    statements = [item for policy in policies for item in json.loads(policy.inputs["policy"])["Statement"]]
    arn, tags = _subject(account, given)

    def allows(statement: Props) -> bool:
        conditions = [item for tests in statement.get("Condition", {}).values() for item in tests.items()]
        is_met = all(_matches(tags.get(key.removeprefix("aws:ResourceTag/"), ""), wanted) for key, wanted in conditions)
        return is_met and _matches(action, statement["Action"]) and _matches(arn, statement["Resource"])

    # A role that the user supplied is taken to be sound.
    if policies and not any(map(allows, statements)):
        raise Rejected("AccessDenied", f"{role} is not authorized to perform {action}")


def _subject(account: Account, given: Props) -> tuple[str, dict[str, str]]:
    """The ARN and the tags of the node group that the call is about."""
    found = account.fleet.find(given.get("InstanceId") or given.get("InstanceId.1", ""))
    id = found[0] if found else given.get("AutoScalingGroupName") or f"{given.get('name')}:{given.get('nodegroupName')}"
    if (group := account.store.resources.get(id)) is None:
        return "none", {}
    tags = {"eks:cluster-name": group.inputs["clusterName"], "eks:nodegroup-name": group.inputs["nodeGroupName"]}
    return group.computed.get("arn", "none"), tags


def _matches(text: str, patterns: Any) -> bool:
    return any(fnmatchcase(text, pattern) for pattern in ([patterns] if isinstance(patterns, str) else patterns))
