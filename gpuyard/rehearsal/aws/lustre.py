"""FSx for Lustre in the simulated account: what it refuses, and what it reports."""

from collections.abc import Iterator

from gpuyard.rehearsal.aws.region import ACCOUNT
from gpuyard.rehearsal.aws.store import Resource, Store
from gpuyard.rehearsal.provider import Props


def lustre_outputs(store: Store, files: Resource) -> Props:
    return {
        "arn": f"arn:aws:fsx:{store.region.name}:{ACCOUNT}:file-system/{files.id}",
        "dnsName": f"{files.id}.fsx.{store.region.name}.amazonaws.com",
        "mountName": files.id[-8:],
        "vpcId": store.get(files.inputs["subnetIds"]).inputs["vpcId"],
    }


def lustre_problems(store: Store, files: Resource) -> Iterator[str]:
    inputs, groups = files.inputs, files.inputs.get("securityGroupIds", [])
    if inputs["storageCapacity"] != 1200 and inputs["storageCapacity"] % 2400:
        yield "the capacity must be 1200 GiB, or a multiple of 2400"
    tiers = (125, 250, 500, 1000)
    if inputs.get("deploymentType") == "PERSISTENT_2" and inputs.get("perUnitStorageThroughput") not in tiers:
        yield "PERSISTENT_2 needs a throughput of 125, 250, 500 or 1000"
    if any(store.get(id).inputs["vpcId"] != store.get(inputs["subnetIds"]).inputs["vpcId"] for id in groups):
        yield "the security groups must be in the subnet's VPC"
    for kind in ("SecurityGroupIngressRule", "SecurityGroupEgressRule"):
        rules = [
            rule.inputs for id in groups for rule in store.find(kind, securityGroupId=id, referencedSecurityGroupId=id)
        ]
        if not any(rule["ipProtocol"] == "-1" or rule["fromPort"] <= 988 <= rule["toPort"] for rule in rules):
            yield f"no {kind} permits Lustre's traffic on port 988 within the group"


def link_problems(store: Store, link: Resource) -> Iterator[str]:
    id = link.inputs["fileSystemId"]
    files = store.get(id).inputs
    if files.get("deploymentType", "SCRATCH_1") == "SCRATCH_1" or files.get("fileSystemTypeVersion") == "2.10":
        yield "Lustre 2.10 and SCRATCH_1 take no data repository association"
    others = [item for item in store.find(link.kind, fileSystemId=id) if item.id != link.id]
    if others and any(item.inputs["fileSystemPath"] == "/" for item in [link, *others]):
        yield "a link at / must be the only one"
