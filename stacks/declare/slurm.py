"""What Slurm's chart gets beyond the recipe, and the login pod with the rights to reach it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pulumi
import yaml

from gpuyard.components.kubernetes.gate_rights_provider import GateRights
from gpuyard.components.kubernetes.objects import kubernetes_object
from gpuyard.components.kubernetes.slurm_pod_sets import login_set
from gpuyard.components.kubernetes.with_mounts import Mounts
from gpuyard.digest import digest
from gpuyard.fabric.pool_shape import PoolShape
from gpuyard.kube.rbac import RBAC, role_and_binding, rule
from gpuyard.labels import GATE_NAMESPACE
from gpuyard.recipes.installation import Step
from gpuyard.stacks.config.loading import Stack
from gpuyard.stacks.config.paths import given_under
from gpuyard.stacks.contract.cloud import ClusterHandle
from gpuyard.stacks.declare.schedulers import SLURM
from gpuyard.stacks.declare.slurm_pods import files_for_pods, runs_containers, with_pod_settings
from gpuyard.support.trees import extended, lookup, plain
from gpuyard.topology.slurm_files import empty_blocks

LOGIN_SET, HOMES_MARK = "gpuyard-slurm-login", "gpuyard/shared-claim"
_GROUP = "gpuyard-slurm"
"""The Kubernetes group of the people who log in. Whoever may exec into the login pod could act as any of them."""
_MEMBERS = [{"apiGroup": RBAC, "kind": "Group", "name": _GROUP}]
_TO_FORWARD = [rule("", "services pods", "get list"), rule("", "pods/portforward", "get create")]


def with_chart_settings(stack: Stack, step: Step, pools: Mapping[str, PoolShape]) -> Step:
    accounting, racks = stack.config.slurm.accounting, [pool.racks for _, pool in sorted(pools.items()) if pool.racks]
    # The chart would give a LoginSet of the user's own a public load balancer.
    added: dict[str, Any] = {"loginsetDefaults": {"service": {"spec": {"type": "ClusterIP"}}}}
    lines = {"SwitchType": "switch/nvidia_imex"} if racks else {}
    if runs_containers(stack, step):
        # A glob, since the controller's image has no such file.
        added["configFiles"] = {"plugstack.conf": "include /usr/share/pyxis/*\n"}
    if runs_containers(stack, step) or stack.config.slurm.has_people:
        added["prologScripts"] = {"00-gpuyard.sh": Path(__file__).with_name("slurm_prolog.sh").read_text()}
        # Otherwise a job would get the limit of the login pod.
        lines["PropagateResourceLimitsExcept"] = "MEMLOCK"
    if accounting.host:
        database = accounting.model_dump(include={"host", "port", "database"}) | {"username": accounting.user}
        password = {"name": accounting.password_secret, "key": "password"}
        added["accounting"] = {"enabled": True, "storageConfig": database | {"passwordKeyRef": password}}
        lines["AccountingStorageTRES"] = "gres/gpu"
    values = extended(added | {"controller": {"extraConfMap": lines}}, step.values)
    if racks:
        blocks = [name for own in racks for name in own.slurm_blocks]
        document = empty_blocks(blocks, max(own.slurm_block_size for own in racks))
        values["configFiles"]["topology.yaml"] = yaml.safe_dump(document, sort_keys=False)
    rights = [
        *role_and_binding(_GROUP, step.namespace, _TO_FORWARD, _MEMBERS),
        *role_and_binding(_GROUP, None, [rule("", "nodes", "list")], _MEMBERS),
    ]
    manifests = [*step.manifests, *files_for_pods(stack, step), *(rights if stack.config.slurm.has_people else [])]
    return replace(step, values=values, manifests=manifests)


def login_marks(stack: Stack, step: Step) -> dict[str, str]:
    """Annotations from which the next update can tell that its settings would replace the login pod."""
    config = stack.config
    own = lookup(stack.recipe.components[SLURM], "overrides.loginsetDefaults") or {}
    storage = given_under(config, ["storage.shared.sizeGib", "storage.shared.id", "storage.datasets"])
    mounted = sorted({".".join(path.split(".")[:3]) for path in storage})
    shaping = [
        plain(own) | {"replicas": None},
        mounted,
        config.mirror,
        config.slurm.sssd_secret,
        runs_containers(stack, step),
    ]
    return {"gpuyard/settings": digest(shaping), HOMES_MARK: config.slurm.shared_claim or ""}


def declare_login(
    stack: Stack,
    step: Step,
    cluster: ClusterHandle,
    mounts: Mounts,
    after: Sequence[pulumi.Resource],
    *,
    is_secret: bool,
) -> pulumi.Resource:
    """It is no part of the chart, since it must be deleted before the volume claims that it mounts."""
    pods = with_pod_settings(stack, step)
    spec = pulumi.Output.all(*mounts).apply(lambda known: login_set(pods, known)["spec"])
    item = login_set(pods, []) | {"spec": pulumi.Output.secret(spec) if is_secret else spec}
    item["metadata"]["annotations"] = login_marks(stack, step)
    if stack.config.slurm.has_people:  # `gpuyard plan` reads the pools' records.
        records = role_and_binding(_GROUP, GATE_NAMESPACE, [rule("", "configmaps", "get list")], _MEMBERS)
        GateRights(_GROUP, cluster.kubeconfig, records, pulumi.ResourceOptions(depends_on=list(after)))
    opts = pulumi.ResourceOptions(provider=cluster.provider, deleted_with=cluster.owned, depends_on=list(after))
    return kubernetes_object(LOGIN_SET, item, opts)
