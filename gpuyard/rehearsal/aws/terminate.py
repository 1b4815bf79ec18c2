"""The rehearsal's `aws autoscaling terminate-instance-in-auto-scaling-group`, which replaces a bad node."""

import click

from gpuyard.stacks.conventions import is_simulated
from gpuyard.stacks.eks.clients import AWS_ERRORS, Clients


@click.command(context_settings={"allow_extra_args": True})
@click.option("--instance-id", required=True)
@click.option("--region", required=True)
@click.option("--no-should-decrement-desired-capacity", is_flag=True, required=True, expose_value=False)
def terminate(instance_id: str, region: str) -> None:
    if not is_simulated():
        raise click.ClickException("This runs only inside a rehearsal.")
    try:
        Clients(region)("autoscaling").terminate_instance_in_auto_scaling_group(
            InstanceId=instance_id, ShouldDecrementDesiredCapacity=False
        )
    except AWS_ERRORS as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    terminate()
