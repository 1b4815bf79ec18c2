"""Which quota counts a GPU pool, and where its edges lie."""

from types import SimpleNamespace

import pytest

from gpuyard.stacks.eks.doctor.quota import check_quota

P, G, SPOT_P, SPOT_P5, SPOT_G = "L-417A185B", "L-DB2E81BA", "L-7212CCBC", "L-C4BD4855", "L-3819A6DF"


def judged(limit, running=(), market="on-demand", instance_type="p6-b200.48xlarge"):
    """For 384 vCPUs, in an account where every quota is at `limit` and each running instance has 192."""
    instances = [{**item, "CpuOptions": {"CoreCount": 96, "ThreadsPerCore": 2}} for item in running]
    aws = SimpleNamespace(
        region="us-east-2", find=lambda *_, **__: {"Quota": {"Value": limit}}, every=lambda *_, **__: instances
    )
    (result,) = check_quota(aws, market, 384, instance_type)
    return result


@pytest.mark.parametrize(
    ("market", "instance_type", "code"),
    [
        ("on-demand", "p6-b200.48xlarge", P),
        ("on-demand", "g6.8xlarge", G),
        ("spot", "g6.8xlarge", SPOT_G),
        ("spot", "p4d.24xlarge", SPOT_P),
        ("spot", "p5.48xlarge", SPOT_P5),
    ],
)
def test_the_remedy_names_the_quota_that_counts_the_pool(market, instance_type, code):
    status, _, remedy = judged(383, market=market, instance_type=instance_type)
    assert (status, remedy.partition("--quota-code ")[2]) == ("problem", f"{code} --desired-value 384")


@pytest.mark.parametrize(
    ("limit", "status", "said", "asked"),
    [
        (383, "problem", "the quota is 383", "384"),
        (384, "warning", "192 of 384 are in use", "576"),
        (575, "warning", "192 of 575 are in use", "576"),
        (576, "ok", "384 of 576 are free", ""),
    ],
)
def test_too_low_is_a_problem_and_in_use_is_a_warning(limit, status, said, asked):
    found, message, remedy = judged(limit, [{"InstanceType": "p5.48xlarge"}])
    assert (found, said in message, remedy.partition("--desired-value ")[2]) == (status, True, asked)


@pytest.mark.parametrize("market", ["on-demand", "spot"])
@pytest.mark.parametrize(
    ("running", "counts_in"),
    [
        ({"InstanceType": "p5.48xlarge"}, "on-demand"),
        ({"InstanceType": "p5.48xlarge", "InstanceLifecycle": "spot"}, "spot"),
        ({"InstanceType": "p5.48xlarge", "InstanceLifecycle": "capacity-block"}, None),
        ({"InstanceType": "g6.48xlarge"}, None),
    ],
)
def test_only_the_same_family_in_the_same_market_uses_it_up(market, running, counts_in):
    assert judged(384, [running], market, "p5.48xlarge")[0] == ("warning" if market == counts_in else "ok")
