"""The rehearsal's `aws` commands that replace and reboot a node. Unlike the real ones, they wait for the result."""

import time

import click

from gpuyard.stacks.conventions import is_simulated
from gpuyard.stacks.eks.clients import AWS_ERRORS, Clients


@click.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
@click.argument("service")
@click.option("--instance-id", "--instance-ids", "instance", required=True)
@click.option("--region", required=True)
@click.option("--no-should-decrement-desired-capacity", "keeps_size", is_flag=True)
def act(service: str, instance: str, region: str, keeps_size: bool) -> None:
    if not is_simulated():
        raise click.ClickException("This runs only inside a rehearsal.")
    client = Clients(region)(service)
    try:
        if service == "ec2":
            client.reboot_instances(InstanceIds=[instance])
            time.sleep(1)
            return
        client.terminate_instance_in_auto_scaling_group(
            InstanceId=instance, ShouldDecrementDesiredCapacity=not keeps_size
        )
        while client.describe_auto_scaling_instances(InstanceIds=[instance])["AutoScalingInstances"] or (
            client.describe_scaling_activities()["Activities"][0]["StatusCode"] == "Failed"
        ):
            time.sleep(0.2)
    except AWS_ERRORS as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    act()
