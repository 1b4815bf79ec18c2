"""gpuyard plan."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from gpuyard.cli.job_flags import JOB_NAME, RESTARTS, connect_as_kubectl, job_options, kubeconfig_options
from gpuyard.cli.launching import Launcher
from gpuyard.cli.output import format_option, options, print_json, say, warn
from gpuyard.cli.parameters import count_type, stack_option
from gpuyard.clouds.hardware import GPUS
from gpuyard.errors import GpuyardError, InputError
from gpuyard.kube.kubeconfig import kubectls_files
from gpuyard.training.job_pool import JobPool, published_pools
from gpuyard.training.memory import CHECKPOINTING
from gpuyard.training.models import find_model
from gpuyard.training.plan import PRECISIONS, Plan, make_plan
from gpuyard.training.report import as_text
from gpuyard.training.search import MAX_NODES, Request
from gpuyard.training.target import gpu_of, nodes_of, stack_pool, time_warnings

_POSITIVE = click.IntRange(1, 2**20)
_FOR_CLUSTERS = ("pool", "secret", "namespace", "restarts")
_FOR_SAGEMAKER = ("role_arn", "output", "source", "data", "training_plan", "spot", "region")
_pins = options(
    click.option("--gpu", type=click.Choice(list(GPUS), case_sensitive=False), help="By default the stack's, or b200."),
    click.option("--global-batch", type=count_type(1024, 2**24), help="Sequences a step. By default, near 4M tokens."),
    click.option("--local-batch", type=_POSITIVE, help="Sequences in one pass of a rank."),
    click.option("--checkpointing", type=click.Choice(CHECKPOINTING, case_sensitive=False)),
    click.option(
        "--precision", type=click.Choice([*PRECISIONS, "fp8-tensorwise", "fp8-rowwise"], case_sensitive=False)
    ),
    click.option("--shard", type=_POSITIVE, help="The FSDP degree. Below the number of ranks, sharding is hybrid."),
    click.option("--tp", type=_POSITIVE, help="The tensor parallel degree."),
    click.option("--cp", type=_POSITIVE, help="The context parallel degree."),
    click.option("--eager", is_flag=True, help="The model is not compiled."),
    click.option("--eager-loss", is_flag=True, help="The loss is not compiled."),
)
_launching = options(
    click.option(
        "--emit",
        type=click.Choice(["job", "trainjob", "sbatch", "sagemaker"], case_sensitive=False),
        help="Print this to launch the plan.",
    ),
    click.option("--name", type=JOB_NAME, help="The job's name. By default, train."),
    click.option("--image", help="An image with your script. By default, AWS's PyTorch image."),
    job_options,
    click.option(
        "--restarts",
        type=RESTARTS,
        help="Start again whenever a node is lost, and after this many crashes.",
    ),
    stack_option,
    kubeconfig_options,
    click.option("--training-plan", metavar="ARN", help="SageMaker: the capacity to use."),
    click.option("--spot", is_flag=True, help="SageMaker: use spot capacity instead."),
    click.option("--region", help="SageMaker: by default, the training plan's."),
    click.option("--role-arn", help="SageMaker: the job's role."),
    click.option("--source", metavar="S3_TAR_GZ", help="SageMaker: an archive with the script."),
    click.option("--data", metavar="S3_URI", help="SageMaker: the `train` channel."),
    click.option("--output", metavar="S3_URI", help="SageMaker: for checkpoints and results."),
)


@click.command()
@click.argument("script", metavar="[-- SCRIPT [ARGUMENTS]...]", nargs=-1, type=click.UNPROCESSED)
@click.option("--model", required=True, help="A name such as llama3-8b, a size such as 13b, or a config.json.")
@click.option(
    "--nodes", type=click.IntRange(1, MAX_NODES), help="Of eight GPUs each, or four of gb200. By default, the stack's."
)
@click.option(
    "--sequence", required=True, type=count_type(1024, 2**26), help="Tokens in a sequence, such as 8192 or 128k."
)
@click.option("--tokens", type=count_type(1000, 10**16), help="The token budget, such as 100b, for time and cost.")
@_pins
@_launching
@format_option("text", "json")
def plan(model: str, tokens: int | None, output_format: str, emit: str | None, **given: Any) -> None:
    """Choose a training configuration that fits in memory, and write the job that runs it.

    Exits 1 if nothing fits.

    \b
    gpuyard plan --model llama3-70b --nodes 4 --sequence 8k --tokens 100b
    gpuyard plan --model 13b --nodes 2 --sequence 32k --emit job --image IMAGE -- train.py | kubectl apply -f -
    gpuyard plan --model 8b --nodes 2 --sequence 8k --emit sbatch -- train.py > train.sbatch
    """
    stack, gpu, nodes, kubeconfig, context = (
        given.pop(key) for key in ("stack", "gpu", "nodes", "kubeconfig", "context")
    )
    launch = {key: given.pop(key) for key in ("script", "name", "image", "env", *_FOR_CLUSTERS, *_FOR_SAGEMAKER)}
    unused_by_kind = {None: [key for key in launch if key != "pool"], "sagemaker": _FOR_CLUSTERS}
    unused_by_kind["sbatch"] = ("secret", "namespace", *_FOR_SAGEMAKER)
    unused = unused_by_kind.get(emit, _FOR_SAGEMAKER)
    # Compare by identity, since `--restarts 0` equals False.
    if keys := [key for key in unused if launch[key] is not False and launch[key] not in (None, ())]:
        flags = ["SCRIPT" if key == "script" else f"--{key.replace('_', '-')}" for key in keys]
        raise InputError(f"{', '.join(flags)}: no effect {f'with --emit {emit}' if emit else 'without --emit'}.")
    launcher = Launcher(emit, {key: launch[key] for key in launch if key not in unused}) if emit else None
    is_for_stack = emit != "sagemaker" and bool(emit or launch["pool"] or not nodes)
    pool = _find_pool(stack, kubeconfig, context, launch["pool"], launch["namespace"]) if is_for_stack else None
    if not (pool or nodes):
        raise InputError("--nodes: missing, and there is no running stack to take it from. Give a number, such as 2.")
    if launch["pool"] and not (pool or emit):
        raise InputError("--pool: no effect without --emit or a running stack.")
    gpu = GPUS[gpu_of(pool, gpu) if pool else gpu or "b200"]
    given["nodes"] = nodes or (pool and nodes_of(pool, gpu))
    given["precision"] = given["precision"] and given["precision"].partition("-")[0]
    made = make_plan(Request(find_model(model), gpu, **given), tokens)
    warn(*filter(None, [made.request.model.assumption]))
    if launcher:
        say(as_text(made))
        if made.fits:
            launcher.emit(made, pool, as_json=output_format == "json")
    elif output_format == "json":
        print_json(made.as_json())
    else:
        click.echo(as_text(made))
    if pool:
        warn(*time_warnings(pool, made))
    elif made.forecast and not emit:
        _warn_if_stack_ends_first(stack, made)
    sys.exit(0 if made.fits else 1)


def _find_pool(
    stack: str | None, kubeconfig: Path | None, context: str | None, pool: str | None, namespace: str | None
) -> JobPool | None:
    """A kubeconfig that is named comes first, then the stack, and then the cluster that kubectl would reach."""
    if kubeconfig or context:
        return JobPool.in_cluster(connect_as_kubectl(kubeconfig, context), pool, namespace)
    if (found := stack_pool(stack, pool, namespace)) or not kubectls_files():
        return found
    try:
        specs = published_pools(kube := connect_as_kubectl(None, None, patient=False))
    except GpuyardError as error:
        warn(f"The current kubeconfig leads to no pool. {error}")
        return None
    return JobPool.in_cluster(kube, pool, namespace, specs)


def _warn_if_stack_ends_first(stack: str | None, made: Plan) -> None:
    """The plan may be for other hardware altogether, so a stack that does not match it is no error."""
    with suppress(InputError):
        if (pool := stack_pool(stack, None, None)) and gpu_of(pool, None) == made.request.gpu.name:
            warn(*time_warnings(pool, made))
