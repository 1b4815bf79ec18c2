"""Break the program on purpose. The rehearsal must notice each break from what was declared."""

import pytest

from gpuyard.validation.records.config_maps import read_records
from tests.support import codes

pytestmark = pytest.mark.bench

POOL = "components/aws/gpu_pool.py"
BREAKS = {
    "no egress rule": (POOL, ', ("out", aws.vpc.SecurityGroupEgressRule))', ",)", "security-group"),
    "an interface short": (POOL, ".interfaces\n", ".interfaces[:-1]\n", "fabric-devices"),
    "no toleration": ("overlays/components/aws-efa/values.yaml", "key: nvidia.com/gpu", "key: other", "fabric-devices"),
    "no operator": ("stacks/declare/charts.py", "specs, mounts)\n", "specs, mounts)[:1]\n", "missing-gpu"),
}


def broken(start_bench, file, old, new):
    bench = start_bench("gpuyard:validation.nodeWait=4s")
    path = bench.project.root / file
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return bench


@pytest.mark.parametrize("name", BREAKS)
def test_the_gate_catches_it(start_bench, name):
    *edit, code = BREAKS[name]
    bench = broken(start_bench, *edit)
    if code == "security-group":
        bench.configure(["gpuyard:validation.nodeWait=1m"])
    assert not bench.pulumi("up").ok
    assert code in codes(read_records(bench.kubelet.kube)["gpu"].verdict)


def test_a_misspelt_enum_fails_the_preview(start_bench):
    preview = broken(start_bench, "components/aws/gpu_pool_args.py", '"NO_SCHEDULE"', '"NoSchedule"').pulumi("preview")
    assert not preview.ok
    assert "'NoSchedule', and AWS takes NO_SCHEDULE" in preview.output


def test_a_setting_outside_config_fails_the_preview(start_bench):
    bench = start_bench()
    with bench.project.stack_file("eks-b200-training").open("a") as file:
        file.write("gpuyard:expiry: {at: 2099-01-01T00:00:00Z}\n")
    assert "gpuyard:expiry is outside `config:`" in bench.pulumi("preview").errors[0]
