"""The resources of the simulated account."""

import copy
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gpuyard.rehearsal.aws.region import Region
from gpuyard.rehearsal.provider import Props, Rejected

_ID = re.compile(r"(vpc|subnet|sg|lt|rtb|igw|nat|eipalloc|fs)-[0-9a-f]{17}")
_BY_NAME = ("clusterName", "role", "groupName", "autoscalingGroupName")
_BY_ARN = ("roleArn", "nodeRoleArn")


@dataclass
class Resource:
    kind: str
    id: str
    inputs: Props
    computed: Props = field(default_factory=dict)
    is_part: bool = False

    @property
    def outputs(self) -> Props:
        return {**self.inputs, **self.computed}

    @property
    def references(self) -> set[str]:
        return set(_references("", self.inputs))


class Store:
    def __init__(self, region: Region) -> None:
        self.region = region
        self.lock = threading.RLock()
        self.resources: dict[str, Resource] = {}
        self._supplied: dict[str, Props] = {}

    def remember_supplied(self) -> None:
        """Record the current resources as supplied by the user, and not made by the stack."""
        self._supplied = {id: copy.deepcopy(item.inputs) for id, item in self.resources.items()}

    def added(self) -> list[Resource]:
        return [item for id, item in self.resources.items() if id not in self._supplied]

    def damaged(self) -> list[str]:
        """Supplied resources that have been changed or deleted."""
        return [
            id
            for id, inputs in self._supplied.items()
            if id not in self.resources or self.resources[id].inputs != inputs
        ]

    def find(self, kind: str, **inputs: Any) -> list[Resource]:
        with self.lock:
            return [
                item for item in self.resources.values() if item.kind == kind and inputs.items() <= item.inputs.items()
            ]

    def get(self, id: str) -> Resource:
        if id not in self.resources:
            raise Rejected("ResourceNotFoundException", f"{id} does not exist")
        return self.resources[id]

    def remove(self, id: str) -> None:
        users = [item for item in self.resources.values() if id in item.references]
        # EC2 lets a security group go while a launch template still names it.
        users = [item for item in users if item.kind != "LaunchTemplate" or not id.startswith("sg-")]
        # An association outlives its role, and still reserves its service account.
        users = [item for item in users if item.kind != "PodIdentityAssociation" or item.inputs["clusterName"] == id]
        if blocking := [item for item in users if not item.is_part]:
            raise Rejected("DependencyViolation", f"{id} is still used by {blocking[0].kind} {blocking[0].id}")
        del self.resources[id]
        for item in users:
            if item.id in self.resources:
                self.remove(item.id)

    def policies(self, role_arn: str) -> set[str]:
        attached = self.find("RolePolicyAttachment", role=role_arn.rpartition("/")[2])
        return {item.inputs["policyArn"].rpartition("/")[2] for item in attached}

    def default_route(self, subnet: str) -> Props:
        tables = [item.inputs["routeTableId"] for item in self.find("RouteTableAssociation", subnetId=subnet)]
        routes = self.find("Route", routeTableId=tables[0], destinationCidrBlock="0.0.0.0/0") if tables else []
        return routes[0].inputs if routes else {}


def _references(key: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from () if name in ("tags", "labels") else _references(name, item)
    elif isinstance(value, list):
        for item in value:
            yield from _references(key, item)
    elif isinstance(value, str) and (key in (*_BY_NAME, *_BY_ARN) or _ID.fullmatch(value)):
        yield value.rpartition("/")[2]
