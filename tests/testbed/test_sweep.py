"""boto3 against moto. moto has no placement groups, so botocore's Stubber answers for those."""

import itertools
import json
from datetime import UTC, datetime

import pytest
from botocore.awsrequest import AWSResponse
from botocore.stub import Stubber
from moto import mock_aws
from moto.ec2.responses import EC2Response

from gpuyard.rehearsal.aws.account import Account
from gpuyard.rehearsal.aws.api import Api
from gpuyard.rehearsal.aws.supplied import supply_aws
from gpuyard.rehearsal.aws.wire import serving_api
from gpuyard.stacks.eks.clients import Clients
from gpuyard.stacks.eks.sweep import listing
from gpuyard.stacks.eks.sweep.deletion import Sweep
from gpuyard.stacks.eks.sweep.ownership import Ownership
from tests.aws_mocks import config_with, eks_stack, mock_account
from tests.support import gpuyard

pytestmark = [pytest.mark.bench, pytest.mark.xdist_group("moto")]

NOW, PAST, FUTURE = datetime(2027, 1, 1, tzinfo=UTC), "2026-01-01T00:00:00Z", "2099-01-01T00:00:00Z"


def tags(testbed, expires=PAST, owner="gpuyard"):
    values = {
        "gpuyard:owner": owner,
        "gpuyard:testbed": testbed,
        "gpuyard:expires-at": expires,
        "gpuyard:region": "us-east-2",
    }
    return {key: value for key, value in values.items() if value}


def as_list(values):
    return [{"Key": key, "Value": value} for key, value in values.items()]


def tagged(kind, values):
    return {"TagSpecifications": [{"ResourceType": kind, "Tags": as_list(values)}]}


def answer(status, parsed):
    return AWSResponse("", status, {}, None), parsed


def error(code):
    return answer(400, {"Error": {"Code": code, "Message": code}})


@pytest.fixture
def aws(monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
    monkeypatch.setattr(EC2Response, "describe_placement_groups", lambda _: "<Response/>", raising=False)
    with mock_aws():
        clients = Clients("us-east-2")
        none = answer(200, {"associations": []})
        clients("eks").meta.events.register("before-call.eks.ListPodIdentityAssociations", lambda **_: none)
        yield clients


def sweep(aws, delete=True, **options):
    return Sweep(aws, "gpuyard", sleep=lambda _: None, **options).expired(NOW, delete=delete)


def vpc(aws, values):
    return aws("ec2").create_vpc(CidrBlock="10.0.0.0/16", **tagged("vpc", values))["Vpc"]["VpcId"]


def volume(aws, values):
    return aws("ec2").create_volume(AvailabilityZone="us-east-2a", Size=1, **tagged("volume", values))["VolumeId"]


def file_system(aws, values, subnet="subnet-0123456789abcdef0"):
    request = {"FileSystemType": "LUSTRE", "StorageCapacity": 1200, "SubnetIds": [subnet], "Tags": as_list(values)}
    return aws("fsx").create_file_system(**request)["FileSystem"]["FileSystemId"]


def file_systems(aws):
    return set(aws.every("fsx", "describe_file_systems", "FileSystems[].FileSystemId"))


def vpcs(aws):
    return set(aws.every("ec2", "describe_vpcs", "Vpcs[?!IsDefault].VpcId"))


def whole_testbed(aws, name):
    """With what Kubernetes leaks: an interface, a volume, two load balancers and their security group."""
    ec2, own, cluster = aws("ec2"), tags(name), f"gpuyard-{name}"
    network = vpc(aws, own)
    subnets = [
        ec2.create_subnet(
            VpcId=network, CidrBlock=f"10.0.{n}.0/24", AvailabilityZone=f"us-east-2{zone}", **tagged("subnet", own)
        )["Subnet"]["SubnetId"]
        for n, zone in enumerate("ab")
    ]
    gateway = ec2.create_internet_gateway(**tagged("internet-gateway", own))["InternetGateway"]["InternetGatewayId"]
    ec2.attach_internet_gateway(InternetGatewayId=gateway, VpcId=network)
    ec2.create_route_table(VpcId=network, **tagged("route-table", own))
    ec2.allocate_address(Domain="vpc", **tagged("elastic-ip", own))
    ec2.create_vpc_endpoint(
        VpcId=network,
        ServiceName="com.amazonaws.us-east-2.s3",
        VpcEndpointType="Gateway",
        **tagged("vpc-endpoint", own),
    )
    ec2.create_launch_template(
        LaunchTemplateName=name, LaunchTemplateData={"ImageId": "ami-1"}, **tagged("launch-template", own)
    )
    role = aws("iam").create_role(RoleName=cluster, AssumeRolePolicyDocument="{}", Tags=as_list(own))["Role"]["Arn"]
    policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "eks:*", "Resource": "*"}]}
    aws("iam").put_role_policy(RoleName=cluster, PolicyName="p", PolicyDocument=json.dumps(policy))
    aws("eks").create_cluster(name=cluster, roleArn=role, resourcesVpcConfig={"subnetIds": subnets}, tags=own)
    aws("eks").create_nodegroup(clusterName=cluster, nodegroupName="gpu", subnets=subnets[:1], nodeRole=role)
    aws("scheduler").create_schedule_group(Name=cluster, Tags=as_list(own))

    file_system(aws, own, subnets[0])
    owned = {f"kubernetes.io/cluster/{cluster}": "owned"}
    ec2.create_network_interface(
        SubnetId=subnets[0], **tagged("network-interface", {"cluster.k8s.amazonaws.com/name": cluster})
    )
    ec2.create_security_group(GroupName="k8s-elb", Description="d", VpcId=network, **tagged("security-group", owned))
    volume(aws, owned)
    listener = {"Protocol": "TCP", "LoadBalancerPort": 80, "InstancePort": 80}
    aws("elb").create_load_balancer(
        LoadBalancerName=name, Listeners=[listener], AvailabilityZones=["us-east-2a"], Tags=as_list(owned)
    )
    aws("elbv2").create_load_balancer(
        Name=name, Type="network", Subnets=subnets, Tags=as_list({"elbv2.k8s.aws/cluster": cluster})
    )
    return network


def test_it_is_a_dry_run_until_told_and_then_deletes_in_dependency_order(aws):
    network = whole_testbed(aws, "pr-1")
    planned = sweep(aws, delete=False)
    assert (planned.ok, planned.deleted, vpcs(aws)) == (True, [], {network})

    report = sweep(aws)
    assert report.ok, report
    assert sorted(report.deleted) == sorted(planned.expired["pr-1"])
    assert (report.deleted[0], report.deleted[-1]) == ("node group gpuyard-pr-1/gpu", f"vpc {network}")
    kinds = {name.rpartition(" ")[0] for name in report.deleted}
    assert {"network interface", "volume", "classic load balancer", "load balancer", "security group", "role"} <= kinds
    assert (vpcs(aws), file_systems(aws), sweep(aws).expired) == (set(), set(), {})
    order = [name.rpartition(" ")[0] for name in report.deleted]
    assert order.index("cluster") < order.index("file system") < order.index("security group")


def test_it_touches_only_what_is_ours_and_expired(aws):
    vpc(aws, tags("pr-1"))
    others = [
        tags("pr-12", FUTURE),
        tags("pr-1", owner="another"),
        tags("pr-1", owner=None),
        tags("pr-2", None),
        tags(None),
    ]
    kept = {vpc(aws, values) for values in others}
    doomed = volume(aws, tags("pr-1", None))
    volumes = {
        volume(aws, values) for values in (tags("pr-12", None), {"kubernetes.io/cluster/gpuyard-other": "owned"})
    }
    aws("iam").create_role(
        RoleName="gpuyard-far",
        AssumeRolePolicyDocument="{}",
        Tags=as_list(tags("pr-1") | {"gpuyard:region": "us-west-2"}),
    )
    report = sweep(aws)
    assert (vpcs(aws), set(report.kept)) == (kept, {"pr-12", "pr-2"})
    assert [error.partition(".")[0] for error in report.errors] == ["pr-2: what is left of it has no deadline"]
    assert f"volume {doomed}" in report.deleted
    assert set(aws.every("ec2", "describe_volumes", "Volumes[].VolumeId")) == volumes
    assert list(aws.every("iam", "list_roles", "Roles[].RoleName")) == ["gpuyard-far"]


def test_only_an_expired_testbeds_own_file_system_goes(aws):
    whole_testbed(aws, "pr-1")
    (subnet, _) = aws.every("ec2", "describe_subnets", "Subnets[?!DefaultForAz].SubnetId")
    others = [
        {"Name": "theirs"},
        {"kubernetes.io/cluster/gpuyard-pr-1": "owned"},
        tags("pr-1", owner="another"),
        tags("pr-2", FUTURE),
        tags(None),
    ]
    kept = {file_system(aws, values, subnet) for values in others}
    sweep(aws)
    assert file_systems(aws) == kept


@pytest.mark.parametrize("begun", [False, True], ids=["by the sweep", "by a destroy that was killed"])
def test_it_waits_for_a_file_system_to_go_and_leaves_fsx_its_interfaces(aws, begun):
    """moto deletes one at once and gives it no interface, so here it lingers as FSx's does."""
    ec2, own, id = aws("ec2"), tags("pr-1"), "fs-0123456789abcdef0"
    network = vpc(aws, own)
    subnet = ec2.create_subnet(VpcId=network, CidrBlock="10.0.0.0/24", **tagged("subnet", own))["Subnet"]["SubnetId"]
    # Some accounts copy a VPC's tags to everything in it.
    marks = tagged("network-interface", own | {"AmazonFSx.FileSystemId": id})
    interface = ec2.create_network_interface(SubnetId=subnet, **marks)["NetworkInterface"]["NetworkInterfaceId"]
    listed = [{"FileSystemId": id, "Lifecycle": "DELETING" if begun else "AVAILABLE", "Tags": as_list(own)}]
    events = []

    def delete(**_):
        events.append("asked")
        listed[0]["Lifecycle"] = "DELETING"
        return answer(200, {})

    def wait(_):
        events.append("waited")
        if events.count("waited") == 3:
            ec2.delete_network_interface(NetworkInterfaceId=interface)
            listed.clear()

    hooks = aws("fsx").meta.events
    hooks.register("before-call.fsx.DescribeFileSystems", lambda **_: answer(200, {"FileSystems": listed}))
    hooks.register("before-call.fsx.DeleteFileSystem", delete)
    ec2.meta.events.register("before-call.ec2.DeleteSubnet", lambda **_: events.append("subnet"))
    report = Sweep(aws, "gpuyard", sleep=wait).expired(NOW, delete=True)
    assert events == ["asked"] * (not begun) + ["waited"] * 3 + ["subnet"]
    assert report.ok
    assert report.deleted == [f"file system {id}", f"subnet {subnet}", f"vpc {network}"]
    assert sorted(report.expired["pr-1"]) == sorted(report.deleted)


@pytest.mark.parametrize("refusals", [2, 1000])
def test_a_file_system_that_is_busy_with_s3_is_asked_again(aws, refusals):
    network, id = vpc(aws, tags("pr-1")), file_system(aws, tags("pr-1"))
    busy = [answer(400, {"Error": {"Code": "BadRequest", "Message": "a task is executing"}})] * refusals
    aws("fsx").meta.events.register("before-call.fsx.DeleteFileSystem", lambda **_: busy.pop() if busy else None)
    report = sweep(aws)
    assert sorted(report.left_behind if busy else report.deleted) == [f"file system {id}", f"vpc {network}"]
    assert ["a task is executing" in message for message in report.errors] == ([True] if busy else [])


def test_the_programs_own_file_system_and_link_are_swept_from_beside_a_supplied_one(monkeypatch):
    """In the rehearsal's account, since moto has no links."""
    account = Account(None, None, [])
    supply_aws(account, config_with({"network.subnetIds": ["subnet-a"], "storage.shared.id": "fs-00000000000000001"}))
    program = eks_stack({"storage.shared.sizeGib": 1200, "testbed.id": "pr-1", "expiry.at": FUTURE})
    own = {"tags": program.one("LustreFileSystem").inputs["tags"]}
    group, _ = account.create("SecurityGroup", {"vpcId": "vpc-supplied", "description": "d", **own})
    for kind in ("SecurityGroupIngressRule", "SecurityGroupEgressRule"):
        account.create(kind, {"securityGroupId": group, "referencedSecurityGroupId": group, "ipProtocol": "-1"})
    place = {"subnetIds": "subnet-a", "securityGroupIds": [group]}
    id, _ = account.create("LustreFileSystem", program.one("LustreFileSystem").inputs | place)
    account.create(
        "DataRepositoryAssociation", {"fileSystemId": id, "fileSystemPath": "/", "dataRepositoryPath": "s3://lab"}
    )
    with serving_api(Api(account).answer) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        report = Sweep(Clients("us-east-2"), "gpuyard", sleep=lambda _: None).testbed("pr-1")
    assert (report.ok, report.deleted) == (True, [f"file system {id}", f"security group {group}"])
    assert (account.store.added(), account.store.damaged()) == ([], [])


def test_only_a_testbeds_pod_identity_is_swept_from_a_supplied_cluster(monkeypatch):
    """In the rehearsal's account, since moto has no Pod Identity."""
    account = mock_account()
    supply_aws(account, config_with({"cluster.name": "theirs"}))
    role, made = account.create("Role", {"name": "gpuyard-storage-1", "assumeRolePolicy": "{}", "tags": tags("pr-1")})
    binding = {"clusterName": "theirs", "namespace": "default", "roleArn": made["arn"]}
    ours, _ = account.create("PodIdentityAssociation", binding | {"serviceAccount": "default", "tags": tags("pr-1")})
    theirs, _ = account.create("PodIdentityAssociation", binding | {"serviceAccount": "other"})
    with serving_api(Api(account).answer) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        report = Sweep(Clients("us-east-2"), "gpuyard", sleep=lambda _: None).testbed("pr-1")
    assert (report.ok, report.deleted) == (True, [f"pod identity association theirs/{ours}", f"role {role}"])
    assert [item.id for item in account.store.added()] == [theirs]


def test_a_role_outside_the_policys_scope_is_not_asked_for_its_tags(aws):
    aws("iam").create_role(RoleName="deploy-gpuyard", AssumeRolePolicyDocument="{}")
    aws("iam").meta.events.register("before-call.iam.ListRoleTags", lambda **_: error("AccessDenied"))
    assert sweep(aws).ok


@pytest.mark.parametrize("answered", [0, 2], ids=["never listed", "lost from sight"])
def test_gpus_that_cannot_be_listed_keep_their_timer(aws, answered):
    role = aws("iam").create_role(RoleName="theirs", AssumeRolePolicyDocument="{}")["Role"]["Arn"]
    aws("eks").create_cluster(name="theirs", roleArn=role, resourcesVpcConfig={"subnetIds": []})
    group = {"clusterName": "theirs", "nodegroupName": "gpu", "subnets": ["subnet-1"], "nodeRole": role}
    aws("eks").create_nodegroup(**group, tags=tags("pr-1"))
    aws("scheduler").create_schedule_group(Name="gpuyard-expiry", Tags=as_list(tags("pr-1")))
    calls, hooks = itertools.count(), aws("eks").meta.events
    hooks.register("before-call.eks.DeleteNodegroup", lambda **_: answer(200, {}))
    hooks.register("before-call.eks.ListNodegroups", lambda **_: error("Busy") if next(calls) >= answered else None)
    report = sweep(aws)
    assert (report.ok, report.deleted) == (False, [])
    assert "schedule group gpuyard-expiry" in report.left_behind


def added_by_guardduty(aws, network):
    ec2, mark = aws("ec2"), {"GuardDutyManaged": "true"}
    name = f"GuardDutyManagedSecurityGroup-{network}"
    group = ec2.create_security_group(GroupName=name, Description="d", VpcId=network, **tagged("security-group", mark))
    endpoint = ec2.create_vpc_endpoint(
        VpcId=network,
        ServiceName="com.amazonaws.us-east-2.guardduty-data",
        VpcEndpointType="Interface",
        SecurityGroupIds=[group["GroupId"]],
        **tagged("vpc-endpoint", mark),
    )
    return [f"vpc endpoint {endpoint['VpcEndpoint']['VpcEndpointId']}", f"security group {group['GroupId']}"]


def test_what_guardduty_added_goes_only_with_the_testbeds_own_vpc(aws):
    network, supplied = vpc(aws, tags("pr-1")), vpc(aws, {"Name": "theirs"})
    added, _ = added_by_guardduty(aws, network), added_by_guardduty(aws, supplied)
    report = sweep(aws)
    assert (report.ok, report.deleted, vpcs(aws)) == (True, [*added, f"vpc {network}"], {supplied})


@pytest.mark.parametrize("mark", [{"kubernetes.io/cluster/gpuyard-1": "owned"}, {"eks:cluster-name": "gpuyard-1"}])
def test_a_clusters_tag_claims_only_the_kinds_that_kubernetes_makes(mark):
    kinds = [kind for stage in listing.STAGES for kind in stage]
    cluster = listing.AwsResource("cluster", "gpuyard-1", tags("pr-1"), print)
    claimed = Ownership("gpuyard").group([cluster, *(listing.AwsResource(kind, "x", mark, print) for kind in kinds)])
    assert {item.kind for item in claimed["pr-1"][1:]} == {
        *("network interface", "volume", "security group"),
        *("load balancer", "classic load balancer", "target group"),
    }


def test_a_garbled_deadline_is_reported_and_left_alone(aws):
    network = vpc(aws, tags("pr-1", "tomorrow"))
    report = sweep(aws)
    assert (report.ok, vpcs(aws)) == (False, {network})


def test_an_extension_in_the_middle_of_a_sweep_saves_the_rest(aws):
    network, _ = vpc(aws, tags("pr-1")), volume(aws, tags("pr-1"))
    report = sweep(aws, say=lambda _: aws("ec2").create_tags(Resources=[network], Tags=as_list(tags("pr-1", FUTURE))))
    assert (vpcs(aws), list(report.kept)) == ({network}, ["pr-1"])


def test_what_cannot_be_listed_or_deleted_fails_the_sweep_by_id(aws):
    network, stuck = vpc(aws, tags("pr-1")), volume(aws, tags("pr-1"))
    vpc(aws, tags("pr-2"))
    aws("ec2").meta.events.register("before-call.ec2.DeleteVolume", lambda **_: error("UnauthorizedOperation"))
    aws("iam").meta.events.register("before-call.iam.ListRoles", lambda **_: error("AccessDenied"))
    report = sweep(aws)
    assert not report.ok
    assert ("Could not list every role" in report.errors[0], stuck in report.errors[1]) == (True, True)
    assert (sorted(report.left_behind), vpcs(aws)) == ([f"volume {stuck}", f"vpc {network}"], {network})


def test_throttling_and_lingering_dependencies_are_retried(aws):
    vpc(aws, tags("pr-1"))
    refusals = [error("RequestLimitExceeded"), error("DependencyViolation")]
    aws("ec2").meta.events.register("before-call.ec2.DeleteVpc", lambda **_: refusals.pop() if refusals else None)
    assert (sweep(aws).ok, vpcs(aws), refusals) == (True, set(), [])
    assert aws("ec2").meta.config.retries == {"mode": "standard", "total_max_attempts": 10}


def test_every_page_is_read():
    aws = Clients("us-east-2")
    with Stubber(aws("ec2")) as stub:
        stub.add_response("describe_volumes", {"Volumes": [], "NextToken": "two"})
        stub.add_response("describe_volumes", {"Volumes": [{"VolumeId": "vol-2"}]}, {"NextToken": "two"})
        assert [item.id for item in listing.STAGES[2]["volume"](aws)] == ["vol-2"]


@pytest.mark.parametrize(
    ("stage", "kind", "listed", "deletion", "parameters"),
    [
        (
            3,
            "placement group",
            ("describe_placement_groups", {"PlacementGroups": [{"GroupName": "p"}]}),
            "delete_placement_group",
            {"GroupName": "p"},
        ),
        (
            2,
            "nat gateway",
            ("describe_nat_gateways", {"NatGateways": [{"NatGatewayId": "n"}, {"State": "deleted"}]}),
            "delete_nat_gateway",
            {"NatGatewayId": "n"},
        ),
        (
            1,
            "instance",
            (
                "describe_instances",
                {"Reservations": [{"Instances": [{"InstanceId": "i", "State": {"Name": "running"}}]}]},
            ),
            "terminate_instances",
            {"InstanceIds": ["i"]},
        ),
    ],
)
def test_calls_where_moto_has_gaps(stage, kind, listed, deletion, parameters):
    aws = Clients("us-east-2")
    with Stubber(aws("ec2")) as stub:
        stub.add_response(*listed)
        stub.add_response(deletion, {}, parameters)
        (item,) = listing.STAGES[stage][kind](aws)
        item.delete()
        stub.assert_no_pending_responses()


def test_the_command(aws):
    network = vpc(aws, tags("pr-1"))
    dry = gpuyard("testbed", "sweep", "--region", "us-east-2")
    assert (dry.exit_code, f"would delete vpc {network} (pr-1)" in dry.stdout, vpcs(aws)) == (0, True, {network})
    vpc(aws, tags("pr-2", "garbled"))
    real = gpuyard("testbed", "sweep", "--region", "us-east-2", "--delete", "--format", "json")
    assert (real.exit_code, json.loads(real.stdout)["regions"]["us-east-2"]["deleted"]) == (1, [f"vpc {network}"])
