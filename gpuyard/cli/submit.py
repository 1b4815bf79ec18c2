"""gpuyard submit."""

import secrets
import shlex
import sys
from pathlib import Path
from typing import Any

import click

from gpuyard.cli.job_flags import JOB_NAME, RESTARTS, connect_as_kubectl, job_options, kubeconfig_options
from gpuyard.cli.output import as_yaml, say, warn
from gpuyard.cli.parameters import SECONDS
from gpuyard.errors import InputError
from gpuyard.labels import JOB_LABEL, RANK_LABEL
from gpuyard.topology.kueue import PRIORITIES
from gpuyard.training import submitting
from gpuyard.training.environment import Environment
from gpuyard.training.job_pool import JobPool
from gpuyard.training.kubernetes import Launch

_SHELL_SECONDS = 4 * 3600


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- COMMAND [ARGUMENTS]...", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option("--image", required=True, help="The container image. On several nodes, it needs python3.")
@click.option("--nodes", type=click.IntRange(1), default=1, show_default=True, help="The command runs once on each.")
@click.option("--gpus", type=click.IntRange(1), help="For a job on part of one node. By default, all of a node's.")
@click.option("--name", type=JOB_NAME, help="It names the checkpoint folder too. By default, a new one.")
@click.option("--time", "seconds", type=SECONDS, help="End the job after this long, such as 90m. A shell gets 4h.")
@click.option("--priority", type=click.Choice(list(PRIORITIES)), help="A job may preempt its team's lower ones.")
@click.option(
    "--restarts", type=RESTARTS, default=0, help="How many crashes to start again after. A lost node is none."
)
@job_options
@kubeconfig_options
@click.option("--follow", "-f", is_flag=True, help="Print the output of rank 0, and exit with the job's status.")
@click.option("--dry-run", is_flag=True, help="Print the YAML, and create nothing.")
def submit(command: tuple[str, ...], kubeconfig: Path | None, context: str | None, **given: Any) -> None:
    """Run any command on the measured fabric, with your team's queue and storage.

    \b
    gpuyard submit --nodes 2 --image IMAGE --follow -- torchrun train.py
    gpuyard submit --gpus 1 --time 2h --image IMAGE -- bash
    """
    nodes, environment = given["nodes"], Environment.parse(given["env"], given["secret"], ())
    if not given["image"].strip() or given["image"] != "".join(given["image"].split()):
        raise InputError("--image: give an image reference, with no spaces.")
    if not command[0].strip():
        raise InputError("COMMAND: it is empty. Give a program, such as `-- torchrun train.py`.")
    kube = connect_as_kubectl(kubeconfig, context)
    pool = JobPool.in_cluster(kube, given["pool"], given["namespace"])
    whole = pool.spec.gpus_per_node
    if (gpus := given["gpus"] or whole) > whole or (gpus < whole and nodes > 1):
        raise InputError(f"--gpus: give up to {whole}, for a job on one node. A larger job takes whole --nodes.")
    if given["priority"] and not pool.settings.teams:
        raise InputError("--priority: this cluster has no priorities, which come with `teams`. Remove it.")
    is_shell = Path(command[0]).name in ("bash", "sh", "zsh") and set(command[1:]) <= {"-l", "-i", "-il", "--login"}
    if is_shell and nodes > 1:
        raise InputError("--nodes: a shell gets one node. For more, run `sleep infinity`, and use `kubectl exec`.")
    launch = Launch(
        pool.target(nodes, warn).with_gpus(gpus),
        given["name"] or f"job-{secrets.token_hex(3)}",
        given["image"],
        command,
        nodes,
        environment=environment,
        restarts=None if is_shell else given["restarts"],
        priority=given["priority"],
        seconds=given["seconds"] or (_SHELL_SECONDS if is_shell else None),
        has_terminal=is_shell,
    )
    if given["dry_run"]:
        click.echo("---\n".join(map(as_yaml, launch.indexed_job())), nl=False)
        return
    submitting.create_job(kube, launch)
    name, flags = launch.name, {"--kubeconfig": kubeconfig, "--context": context, "-n": pool.namespace}
    kubectl = shlex.join(["kubectl", *(str(word) for pair in flags.items() if pair[1] for word in pair)])
    size = "1 GPU" if nodes * gpus == 1 else f"{nodes * gpus} GPUs"
    say(f"Submitted {pool.namespace}/{name}, for {size}. `gpuyard queue` says when it runs.")
    if is_shell:
        say(f"  Enter it: {kubectl} attach -it job/{name}")
    else:
        say(f"  Logs:     {kubectl} logs -f --tail=-1 -l {JOB_LABEL}={name},{RANK_LABEL}=0")
    say(f"  Cancel:   {kubectl} delete job {name}")
    if given["follow"]:
        try:
            sys.exit(submitting.follow(kube, pool.namespace, name, lambda line: click.echo(line, nl=False), say))
        except KeyboardInterrupt:
            say("The job goes on.")
            raise
