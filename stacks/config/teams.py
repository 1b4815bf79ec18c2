"""The settings of each team under `gpuyard:teams`."""

from typing import Annotated

from gpuyard.stacks.config import fields
from gpuyard.stacks.config.fields import Text, Whole, matching
from gpuyard.stacks.config.section import Section, setting

TeamRole = Annotated[
    Text,
    matching(
        r"arn:aws:iam::\d{12}:(role|user)/[\w+=,.@/-]+|[\w+=,.@-]{1,32}",
        "Give an IAM role's ARN, not an STS session's, or the name of a permission set.",
    ),
]
TeamGroup = Annotated[
    Text,
    matching(
        r"(?!system:(?!serviceaccounts:(?!kube-)))\S(.*\S)?",
        "Give a group of people, or system:serviceaccounts:NAMESPACE.",
    ),
]


class TeamConfig(Section):
    roles: list[TeamRole] = setting(
        "harmless", "The members on EKS: IAM roles' ARNs, or the names of Identity Center's permission sets.", []
    )
    groups: list[TeamGroup] = setting("harmless", "The members on any cluster: Kubernetes groups.", [])
    nodes: Whole = setting("harmless", "How many nodes the team is guaranteed. Idle ones are lent.", 0, ge=0, le=4096)
    borrow: Whole | None = setting(
        "harmless",
        "How many more nodes of each pool the team may borrow. By default, no limit.",
        None,
        if_blank="so the team could borrow every node",
        ge=0,
        le=4096,
    )
    pool: fields.ShortName | None = setting(
        "harmless", "The pool that has the team's guaranteed nodes. By default the only one, or gpu.", None
    )
    serves: bool = setting("harmless", "Let the team deploy Dynamo graphs, and reach Dynamo's etcd and NATS.", False)
