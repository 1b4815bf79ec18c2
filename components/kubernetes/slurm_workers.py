"""A Slinky worker on each node of a pool, placed in Slurm's topology. The chart's own would start too early."""

from typing import NotRequired, TypedDict

import pulumi
from pulumi import dynamic

from gpuyard.components.arguments import check_arguments
from gpuyard.components.kubernetes.objects import kubernetes_object
from gpuyard.components.kubernetes.slurm_nodes_provider import SlurmNodesProvider
from gpuyard.components.kubernetes.slurm_pod_sets import CONTAINERS_MARK, node_set
from gpuyard.components.kubernetes.with_mounts import Mounts, with_mounts
from gpuyard.fabric.pool_shape import PoolShape
from gpuyard.fabric.racks import compute_domain
from gpuyard.recipes.installation import Step
from gpuyard.validation.model.verdict import Verdict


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
    runs_containers: NotRequired[bool]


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
            **({"racks": racks.model_dump_json()} if (racks := args["spec"].racks) else {}),
        }
        secret = pulumi.ResourceOptions(additional_secret_outputs=["kubeconfig"])
        nodes = SlurmNodes(SlurmNodesProvider(), f"{name}-slurm-nodes", props, child.merge(secret))
        item = node_set(args["spec"], args["slurm"])
        item["spec"] = with_mounts(args["spec"], args.get("mounts"), lambda spec: node_set(spec, args["slurm"])["spec"])
        item |= {"spec": pulumi.Output.secret(item["spec"])} if args.get("is_secret") else {}
        after = child.merge(pulumi.ResourceOptions(depends_on=[nodes]))
        if args["spec"].claims_channel:
            # Slurm's IMEX plugin gives each job a channel of its own, so the workers need them all.
            domain = kubernetes_object(f"{name}-slurm-imex", compute_domain(item["metadata"], all_channels=True), after)
            after = after.merge(pulumi.ResourceOptions(depends_on=[domain]))
        if args.get("runs_containers"):
            item["metadata"] = item["metadata"] | {"annotations": {CONTAINERS_MARK: "true"}}
        kubernetes_object(f"{name}-slurm-workers", item, after)
        self.register_outputs({})
