"""A kubeconfig that asks the AWS CLI for a token."""

from collections.abc import Sequence

from gpuyard.kube.kubeconfig import token_command_kubeconfig


def exec_kubeconfig(name: str, endpoint: str, certificate: str, region: str, aws_flags: Sequence[str] = ()) -> str:
    arguments = ["eks", "get-token", "--cluster-name", name, "--region", region, "--output", "json", *aws_flags]
    return token_command_kubeconfig(name, endpoint, certificate, {"command": "aws", "args": arguments})
