"""A Slinky worker on each node of a pool, placed in Slurm's tree."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

import pulumi
from pulumi import dynamic

from gpuyard.components.arguments import check_arguments
from gpuyard.components.kubernetes.slurm_nodes_provider import SlurmNodesProvider
from gpuyard.components.kubernetes.with_mounts import Mounts, with_mounts
from gpuyard.fabric.pod import fabric_pod
from gpuyard.fabric.pool_shape import PoolShape
from gpuyard.labels import WORKER_LABEL
from gpuyard.recipes.installation import Step
from gpuyard.validation.model.verdict import Verdict

_PASSED_ON = ("updateStrategy", "workloadDisruptionProtection", "pruneSlurmNodeRecords")


class SlurmWorkersArgs(TypedDict):
    kubeconfig: pulumi.Input[str]
    spec: PoolShape
    mounts: NotRequired[Mounts]
    slurm: Step
    """The installed chart. Its `nodesetDefaults` shape the workers."""
    accepted: pulumi.Output[Verdict]
    """The gate's `accepted` output. Workers take the GPUs, so none starts before the gate has finished."""
    is_secret: NotRequired[bool]
    """Whether the chart's values contain a secret."""
    deleted_with: NotRequired[pulumi.Resource | None]


class SlurmNodes(dynamic.Resource, module="gpuyard", name="SlurmNodes"):
    pass


class SlurmWorkers(pulumi.ComponentResource):
    def __init__(self, name: str, args: SlurmWorkersArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        check_arguments(self, name, args, SlurmWorkersArgs)
        super().__init__("gpuyard:kubernetes:SlurmWorkers", name, None, opts)
        child = pulumi.ResourceOptions(parent=self, deleted_with=args.get("deleted_with"))
        props = {
            "kubeconfig": pulumi.Output.secret(args["kubeconfig"]),
            "selector": args["spec"].label_selector,
            "after": args["accepted"].apply(lambda verdict: verdict.status),
        }
        secret = pulumi.ResourceOptions(additional_secret_outputs=["kubeconfig"])
        nodes = SlurmNodes(SlurmNodesProvider(), f"{name}-slurm-nodes", props, child.merge(secret))
        item = node_set(args["spec"], args["slurm"])
        item["spec"] = with_mounts(args["spec"], args.get("mounts"), lambda spec: node_set(spec, args["slurm"])["spec"])
        item |= {"spec": pulumi.Output.secret(item["spec"])} if args.get("is_secret") else {}
        after = child.merge(pulumi.ResourceOptions(depends_on=[nodes]))
        pulumi.CustomResource(f"kubernetes:{item['apiVersion']}:NodeSet", f"{name}-slurm-workers", item, after)
        self.register_outputs({})


def node_set(spec: PoolShape, slurm: Step) -> dict[str, Any]:
    """The NodeSet that the chart would render. As part of the chart, its workers would start before the gate."""
    defaults = slurm.values["nodesetDefaults"]
    # Slinky needs slurmd privileged.
    slurmd = {**_container(defaults["slurmd"]), "securityContext": {"privileged": True}}
    template = fabric_pod(spec, slurmd, defaults.get("podSpec"))
    (slurmd,) = template["spec"].pop("containers")
    template["spec"]["nodeSelector"][WORKER_LABEL] = "worker"
    # Slinky names the Slurm node set, and so a job's --constraint, after this.
    template["spec"]["hostname"] = f"{spec.pool}-"
    return {
        "apiVersion": "slinky.slurm.net/v1beta1",
        "kind": "NodeSet",
        "metadata": {"name": f"{slurm.name}-worker-{spec.pool}", "namespace": slurm.namespace},
        "spec": {
            "controllerRef": {"name": slurm.name},
            "scalingMode": "DaemonSet",
            "extraConf": f"Gres=gpu:{spec.gpus_per_node} {defaults.get('extraConf') or ''}".strip(),
            "partition": {"enabled": False},
            "slurmd": slurmd,
            "logfile": _container(defaults["logfile"]),
            "template": template,
            **{key: defaults[key] for key in _PASSED_ON if key in defaults},
        },
    }


def _container(values: Mapping[str, Any]) -> dict[str, Any]:
    image = values["image"]
    if isinstance(image, str):
        return dict(values)
    version = f"@{image['digest']}" if image.get("digest") else f":{image['tag']}"
    return {**values, "image": image["repository"] + version}
