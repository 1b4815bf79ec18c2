"""Decide which of an EKS stack's pools must lose nodes. scale_in.py then takes the nodes."""

from collections.abc import Mapping
from typing import Any

import pulumi
import pulumi_aws as aws

from gpuyard.components.aws.kubeconfig import exec_kubeconfig
from gpuyard.components.remembered import REMEMBERED
from gpuyard.stacks.config.loading import Stack
from gpuyard.stacks.contract.cloud import Removal
from gpuyard.stacks.contract.lookup_errors import asking
from gpuyard.stacks.eks.account.live_state import Group, Running
from gpuyard.stacks.eks.config.resolved import EksSettings


class Shrinking:
    def __init__(self, stack: Stack, settings: EksSettings, running: Running) -> None:
        self._stack, self._settings, self._running = stack, settings, running

    def kubeconfig(self) -> str | None:
        """From DescribeCluster. The config may name another cluster by now, so state says which."""
        groups = [group.stored["id"].partition(":")[0] for group in self._running.groups.values()]
        made = self._running.stored_cluster
        name = made["id"] if made else next(iter(groups), self._stack.config.cluster.name)
        if not name:
            return None
        with asking(f"the cluster {name}"):
            live = aws.eks.get_cluster(name=name)
        certificate, settings = live.certificate_authorities[0].data, self._settings
        return exec_kubeconfig(name, live.endpoint, certificate, settings.region, settings.token_flags)

    def running_nodes(self, pool: str) -> int | None:
        group = self._group(pool)
        return group.instances if group.hopeless or not group.instances else min(group.instances, group.size)

    def requests(self, sizes: Mapping[str, int], removal: Removal) -> list[dict[str, Any]]:
        """For each pool that is larger than its new size, the fields of a `Shrink`."""
        requests = []
        for pool, nodes in sorted(sizes.items()):
            if (group := self._group(pool)).size <= nodes:
                continue
            pulumi.log.info(f"Pool {pool} goes from {group.size} nodes to {nodes}. Idle nodes go first.")
            requests.append(
                {
                    "pool": pool,
                    "nodes": nodes,
                    "may_end_jobs": pool in removal.may_end_jobs,
                    "scaling_group": group.scaling_group,
                    "account": self._settings.account,
                    "kubeconfig": self.kubeconfig(),
                    "operator_namespace": removal.operator_namespace,
                }
            )
        return requests

    def _group(self, pool: str) -> Group:
        group = self._running.pool(pool)
        # A GpuPool that the user declares has no remembered zone. It may have taken a removed pool's name.
        is_ours = pool in self._stack.config.pools or f"{pool}-zone" in self._stack.deployed.all(REMEMBERED)
        return group if is_ours or not group.stored else Group({}, instances=0)
