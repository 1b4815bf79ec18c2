"""Declare each pool's gate, and the Slurm workers that wait for that gate."""

from collections.abc import Mapping

import pulumi

from gpuyard.components.kubernetes.gate import Gate, fails_update
from gpuyard.components.kubernetes.slurm_workers import SlurmWorkers
from gpuyard.fabric.job_settings import JobSettings
from gpuyard.stacks.config.loading import Stack
from gpuyard.stacks.contract.cloud import (
    ClusterHandle,
    PoolHandle,
)
from gpuyard.stacks.conventions import note_stop
from gpuyard.stacks.declare.charts import Charts, how_to_reach, secret_components
from gpuyard.stacks.declare.outputs import repair_command
from gpuyard.stacks.declare.schedulers import SLURM
from gpuyard.stacks.declare.slurm_pods import runs_containers, slurm_step, with_pod_settings
from gpuyard.validation.model.spec import GateSpec


def declare_gates(
    stack: Stack,
    cluster: ClusterHandle,
    charts: Charts,
    pools: Mapping[str, PoolHandle],
    specs: Mapping[str, GateSpec],
    billing: str,
    jobs: Mapping[str, pulumi.Output[JobSettings]],
) -> dict[str, Gate]:
    gates, required = {}, stack.config.validation.required and not stack.roll_request
    advice = pulumi.Output.concat(f"{billing}`pulumi up` measures again.\n", how_to_reach(cluster))
    for name, pool in pools.items():
        gates[name] = gate = Gate(
            name,
            {
                "kubeconfig": cluster.kubeconfig,
                "spec": specs[name],
                "mounts": charts.mounts,
                "jobs": jobs[name],
                "pool_identity": pool.identity,
                "required": required,
                "advice": advice,
                "node_advice": cluster.node_access,
                "repair_command": repair_command(specs[name]),
            },
            pulumi.ResourceOptions(depends_on=[charts.platform, *pool.ready]),
        )
        gate.verdict.apply(lambda verdict: fails_update(verdict, required) and note_stop("gate"))
        if slurm := slurm_step(stack):
            SlurmWorkers(
                name,
                {
                    "kubeconfig": cluster.kubeconfig,
                    "spec": specs[name],
                    "mounts": charts.mounts,
                    "slurm": with_pod_settings(stack, slurm),
                    "runs_containers": runs_containers(stack, slurm),
                    "accepted": gate.accepted,
                    "is_secret": SLURM in secret_components(stack),
                    "deleted_with": cluster.owned,
                },
                pulumi.ResourceOptions(providers=[cluster.provider]),
            )
    return gates
