"""IAM roles. Every role is made here."""

import json
from collections.abc import Mapping, Sequence

import pulumi
import pulumi_aws as aws


def policy_document(statement: Mapping[str, object]) -> str:
    return json.dumps({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", **statement}]})


class ServiceRole:
    """A role for an AWS service, as children of the component that needs it."""

    def __init__(
        self, name: str, service: str, policies: Sequence[str], tags: Mapping[str, str], parent: pulumi.Resource
    ) -> None:
        opts = pulumi.ResourceOptions(parent=parent)
        actions = ["sts:AssumeRole", *(["sts:TagSession"] if service == "pods.eks" else [])]
        trust = policy_document({"Principal": {"Service": f"{service}.amazonaws.com"}, "Action": actions})
        self.role = aws.iam.Role(name, assume_role_policy=trust, tags=tags, opts=opts)
        attachments = [
            aws.iam.RolePolicyAttachment(
                f"{name}-{policy.rpartition('/')[2]}",
                role=self.role.name,
                policy_arn=f"arn:aws:iam::aws:policy/{policy}",
                opts=opts,
            )
            for policy in policies
        ]
        # Whoever uses the ARN then waits for the policies, and is deleted before them.
        self.arn = pulumi.Output.all(self.role.arn, *(item.role for item in attachments)).apply(lambda parts: parts[0])
