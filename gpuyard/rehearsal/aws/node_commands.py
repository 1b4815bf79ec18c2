"""The rehearsal's `aws` commands that act on nodes. Unlike the real ones, they wait for the result."""

import time

import click

from gpuyard.stacks.conventions import is_simulated
from gpuyard.stacks.eks.clients import AWS_ERRORS, Clients


@click.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
@click.argument("service")
@click.option("--region", required=True)
@click.option("--instance-id", "--instance-ids", "instance")
@click.option("--no-should-decrement-desired-capacity", "keeps_size", is_flag=True)
@click.option("--cluster-name", "cluster")
@click.option("--nodegroup-name", "group")
@click.option("--scaling-config", "sizes", default="")
def act(service: str, region: str, instance: str, keeps_size: bool, cluster: str, group: str, sizes: str) -> None:
    if not is_simulated():
        raise click.ClickException("This runs only inside a rehearsal.")
    client = Clients(region)(service)
    try:
        if service == "eks":
            config = {key: int(size) for key, _, size in (pair.partition("=") for pair in sizes.split(","))}
            client.update_nodegroup_config(clusterName=cluster, nodegroupName=group, scalingConfig=config)
        elif service == "ec2":
            client.reboot_instances(InstanceIds=[instance])
            time.sleep(1)
        else:
            client.terminate_instance_in_auto_scaling_group(
                InstanceId=instance, ShouldDecrementDesiredCapacity=not keeps_size
            )
            while client.describe_auto_scaling_instances(InstanceIds=[instance])["AutoScalingInstances"] or (
                client.describe_scaling_activities()["Activities"][0]["StatusCode"] == "Failed"
            ):
                time.sleep(0.2)
    except (*AWS_ERRORS, ValueError) as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    act()
