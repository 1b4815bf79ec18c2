"""Declare each team's namespace, and what its members may do there. Their queues come with Kueue's chart."""

from collections.abc import Mapping, Sequence
from typing import Any

import pulumi

from gpuyard.components.kubernetes.gate_rights_provider import GateRights
from gpuyard.components.kubernetes.objects import kubernetes_object, path_of
from gpuyard.components.kubernetes.volumes import job_namespace
from gpuyard.fabric.pool_shape import PoolShape
from gpuyard.kube.client import Object
from gpuyard.labels import TEAM_LABEL
from gpuyard.stacks.config.loading import Stack
from gpuyard.stacks.config.model import StackConfig
from gpuyard.stacks.contract.cloud import ClusterHandle
from gpuyard.teams.admission import admission_policy, policy_binding
from gpuyard.teams.rights import rights_to_verdicts, team_group, team_rights
from gpuyard.topology.kueue import default_request

TEAM = "gpuyard:kubernetes:Team"
# The admission policy takes Pod Security's place, since its baseline forbids what the fabric needs.
_LABELS = {"pod-security.kubernetes.io/enforce": "privileged"}


class Teams:
    """The namespaces come before the charts, which put queues in them. Members get their rights last."""

    def __init__(self, stack: Stack, cluster: ClusterHandle, after: Sequence[pulumi.Resource]) -> None:
        self._config, self._cluster = stack.config, cluster
        self._options = pulumi.ResourceOptions(provider=cluster.provider, deleted_with=cluster.owned)
        self._parents = {name: pulumi.ComponentResource(TEAM, name) for name in sorted(stack.config.teams)}
        self.namespaces = [
            job_namespace(
                name,
                cluster.kubeconfig,
                name,
                pulumi.ResourceOptions(parent=parent, depends_on=[*after, *cluster.ready]),
                _LABELS | {TEAM_LABEL: name},
            )
            for name, parent in self._parents.items()
        ]

    def let_in(self, pools: Mapping[str, PoolShape], after: Sequence[pulumi.Resource]) -> None:
        if not self._parents:
            return
        shared = pulumi.ComponentResource("gpuyard:kubernetes:Teams", "gpuyard")
        groups = {name: team["groups"] for name, team in team_outputs(self._config).items()}
        members = sorted({group for own in groups.values() for group in own})
        policy = self._declare(admission_policy([pool.fabric for pool in pools.values()], members), shared, after)
        for name, parent in self._parents.items():
            earlier = policy
            for item in (
                policy_binding(name),
                default_request(name),
                *team_rights(name, groups[name], serves=self._config.teams[name].serves),
            ):
                earlier = self._declare(item, parent, [earlier])
            parent.register_outputs({})
        opts = pulumi.ResourceOptions(parent=shared, depends_on=list(after))
        GateRights("gpuyard-teams", self._cluster.kubeconfig, rights_to_verdicts(members), opts)
        shared.register_outputs({})

    def _declare(self, item: Object, parent: pulumi.Resource, after: Sequence[pulumi.Resource]) -> pulumi.Resource:
        own = pulumi.ResourceOptions(parent=parent, depends_on=list(after))
        return kubernetes_object(path_of(item), item, self._options.merge(own))


def team_outputs(config: StackConfig) -> dict[str, dict[str, Any]]:
    return {
        name: {
            "groups": [team_group(name), *team.groups],
            "pool": config.pool_of(name),
            "nodes": team.nodes,
            **({} if team.borrow is None else {"borrow": team.borrow}),
        }
        for name, team in sorted(config.teams.items())
    }
