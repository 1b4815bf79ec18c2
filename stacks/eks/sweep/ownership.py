"""Decide which testbed a resource belongs to, and when that testbed expires."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from gpuyard.labels import EXPIRY_TAG, OWNER_TAG, TESTBED_TAG
from gpuyard.stacks.eks.sweep.listing import AwsResource
from gpuyard.support.timestamps import instant

# How Kubernetes controllers and EKS mark what they make for a cluster.
_CLUSTER_KEY_PREFIX = "kubernetes.io/cluster/"
_CLUSTER_NAME_TAGS = (
    *("cluster.k8s.amazonaws.com/name", "elbv2.k8s.aws/cluster", "ebs.csi.aws.com/cluster-name"),
    *("aws:eks:cluster-name", "eks:cluster-name"),
)
# Anything else that bears a cluster's name, such as a VPC or an instance, was tagged by its owner.
_MADE_BY_CLUSTERS = (
    *("network interface", "volume", "security group"),
    *("load balancer", "classic load balancer", "target group"),
)
_MADE_BY_GUARDDUTY = ("vpc endpoint", "security group")
# FSx marks its own network interfaces so. Deleting one cuts its file system off for good.
_FSX_TAG = "AmazonFSx.FileSystemId"


@dataclass
class Ownership:
    """Keeps what it has learnt, since a deleted cluster can no longer say whose it was."""

    owner: str
    _by_cluster: dict[str, str] = field(default_factory=dict)
    _by_vpc: dict[str, str] = field(default_factory=dict)

    def group(self, items: Iterable[AwsResource]) -> dict[str, list[AwsResource]]:
        """By testbed id. Whatever belongs to none is left out."""
        items = [item for item in items if not (item.kind == "network interface" and _FSX_TAG in item.tags)]
        for item in items:
            if (testbed := self._tagged(item)) and item.kind in ("cluster", "vpc"):
                (self._by_cluster if item.kind == "cluster" else self._by_vpc)[item.id] = testbed
        grouped = defaultdict(list)
        for item in items:
            if testbed := self._tagged(item) or self._made_for_testbed(item):
                grouped[testbed].append(item)
        return grouped

    def _tagged(self, item: AwsResource) -> str | None:
        return item.tags.get(TESTBED_TAG) if item.tags.get(OWNER_TAG) == self.owner else None

    def _made_for_testbed(self, item: AwsResource) -> str | None:
        if OWNER_TAG in item.tags or TESTBED_TAG in item.tags:
            return None
        if item.kind in _MADE_BY_GUARDDUTY and item.tags.get("GuardDutyManaged") == "true":
            # They serve the whole VPC, so they go only if it does.
            return self._by_vpc.get(item.vpc or "")
        return self._made_by_cluster(item) if item.kind in _MADE_BY_CLUSTERS else None

    def _made_by_cluster(self, item: AwsResource) -> str | None:
        clusters = [item.tags[key] for key in _CLUSTER_NAME_TAGS if key in item.tags]
        # "shared" marks something that a cluster only uses.
        clusters += [
            key.removeprefix(_CLUSTER_KEY_PREFIX)
            for key, value in item.tags.items()
            if key.startswith(_CLUSTER_KEY_PREFIX) and value == "owned"
        ]
        named = next((self._by_cluster[name] for name in clusters if name in self._by_cluster), None)
        ours = any(name.startswith("gpuyard-") for name in clusters)
        return named or (self._by_vpc.get(item.vpc or "") if ours else None)


def deadline_of(items: Iterable[AwsResource]) -> datetime | None:
    """The latest expiry tag, since an extension updates tags one by one. Raises ValueError if any is unreadable."""
    return max((instant(item.tags[EXPIRY_TAG]) for item in items if EXPIRY_TAG in item.tags), default=None)
