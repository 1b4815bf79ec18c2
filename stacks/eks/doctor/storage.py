"""What doctor says of `storage.shared`: the price of a new file system, or whether the user's own will mount."""

from collections.abc import Iterator

from gpuyard.errors import GpuyardError, InputError
from gpuyard.stacks.contract.doctor import Result
from gpuyard.stacks.eks.account.supplied import supplied_file_system
from gpuyard.stacks.eks.clients import Clients
from gpuyard.stacks.eks.config.model import EksConfig
from gpuyard.stacks.eks.config.resolved import EksSettings


def price_file_system(config: EksConfig) -> Iterator[Result]:
    shared = config.storage.shared
    price = f"{shared.size_gib:,} GiB of FSx for Lustre is about ${shared.cost_per_hour:,.2f} an hour"
    yield "ok", f"{price}, which the total includes. It bills with or without GPU nodes.", ""


def check_file_system(aws: Clients, config: EksConfig, settings: EksSettings) -> Iterator[Result]:
    id, vpc = config.storage.shared.id or "", _nodes_vpc(aws, config)
    try:
        supplied_file_system(id, vpc, settings)
    except InputError as error:
        yield "problem", str(error), "`pulumi preview` refuses it too."
    except GpuyardError as error:
        yield "unknown", str(error), "Allow that call, or check this by hand."
    else:
        caveat = "Its security groups must admit them on TCP 988 and 1018-1023, which only the gate's mount proves."
        yield "ok", f"{id} is in {vpc} with the nodes, and runs a Lustre that they can mount. {caveat}", ""


def _nodes_vpc(aws: Clients, config: EksConfig) -> str:
    if subnets := config.network.subnet_ids:
        return aws("ec2").describe_subnets(SubnetIds=subnets[:1])["Subnets"][0]["VpcId"]
    return aws("eks").describe_cluster(name=config.cluster.name)["cluster"]["resourcesVpcConfig"]["vpcId"]
