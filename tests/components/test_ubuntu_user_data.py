"""The rendered script, run against stub commands in a scratch root."""

import subprocess

import pytest

from gpuyard.clouds.registry import INSTANCE_TYPES
from gpuyard.components.aws import user_data
from gpuyard.components.aws.gpu_pool import boot_script
from gpuyard.rehearsal.tools import tools_folder
from gpuyard.validation.test_pods.manifests import POD_SCRIPT
from tests.support import LINTERS, ROOT, assert_current, write_files

SNAPSHOTS = ROOT / "tests/snapshots"
B200 = INSTANCE_TYPES["p6-b200.48xlarge"]
STUBBED = "apt-get curl gpg mdadm mkfs.xfs modinfo modprobe mount sleep sysctl systemctl tar udevadm uname"
STUB = """#!/bin/bash
name=${0##*/}
echo "$name $*" >>"$GPUYARD_ROOT/calls"
[[ -n ${FAIL:-} && "$name $*" =~ $FAIL ]] && exit 1
case $name in
  uname) echo 6.17.0-1-aws ;;
  tar) mkdir "${@: -1}/aws-efa-installer" && cp "$0" "${@: -1}/aws-efa-installer/efa_installer.sh" ;;
  bootstrap.sh) printf '%s\\n' "$@" >"$GPUYARD_ROOT/joined" ;;
esac
exit 0
"""


def boot(root, fail="", efa=8, disks=8, cluster="example"):
    stubs = [*(f"bin/{name}" for name in STUBBED.split()), "etc/eks/bootstrap.sh"]
    write_files(root, {**dict.fromkeys(stubs, STUB), "var/lib/kubelet/kubeconfig": "kept"})
    for name in stubs:
        (root / name).chmod(0o755)
    # Two of B200's InfiniBand devices manage the NVSwitches, and each disk has two links.
    links = {
        f"sys/class/infiniband/d{n}/device/driver": f"../{'efa' if n >= 2 else 'mlx5_core'}" for n in range(efa + 2)
    }
    by_id = "dev/disk/by-id/nvme-Amazon_EC2_NVMe_Instance_Storage_AWS"
    links |= {f"{by_id}{n}{suffix}": f"../../nvme{n}n1" for n in range(disks) for suffix in ("", "_1")}
    for link, target in links.items():
        (root / link).parent.mkdir(parents=True, exist_ok=True)
        (root / link).symlink_to(target)
    script = (
        write_files(root, {"user-data": boot_script("gpu", "ubuntu", B200, cluster, "172.20.0.0/16")}) / "user-data"
    )
    env = {"PATH": f"{root}/bin:/usr/bin:/bin", "GPUYARD_ROOT": str(root), "TMPDIR": str(root), "FAIL": fail}
    done = subprocess.run(["bash", script], cwd=root, env=env, capture_output=True, text=True)
    return done, (root / "calls").read_text()


def test_the_snapshot_is_current():
    assert_current(SNAPSHOTS / "ubuntu-user-data.sh", boot_script("gpu", "ubuntu", B200, "example", "172.20.0.0/16"))
    assert_current(SNAPSHOTS / "amazon-linux-user-data.txt", user_data.AMAZON_LINUX)


@pytest.mark.bench
def test_shellcheck_accepts_every_script():
    shellcheck = tools_folder(packages=LINTERS) / "shellcheck"
    done = subprocess.run(
        [shellcheck, SNAPSHOTS / "ubuntu-user-data.sh", POD_SCRIPT, ROOT / ".ci/run"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


def test_everything_is_in_place_before_the_node_joins(tmp_path):
    done, calls = boot(tmp_path)
    assert done.returncode == 0, done.stderr
    order = ["linux-headers-6.17.0-1-aws", "--verify", "efa_installer.sh -y --minimal", "modprobe mlx5_ib"]
    order += [
        "modprobe ib_umad",
        "modprobe efa",
        "sysctl -p",
        "--level=0 --raid-devices=8",
        "restart containerd",
        "bootstrap.sh",
    ]
    assert sorted(order, key=calls.index) == order
    assert "linux-modules-extra" not in calls
    assert (tmp_path / "etc/modules-load.d/gpuyard.conf").read_text().split() == [
        "mlx5_ib",
        "ib_umad",
        "ib_uverbs",
        "efa",
    ]
    assert "LimitMEMLOCK=infinity" in (tmp_path / "etc/systemd/system/containerd.service.d/gpuyard.conf").read_text()
    assert (tmp_path / "mnt/k8s-disks/0/kubelet/kubeconfig").read_text() == "kept"
    *flags, kubelet = (tmp_path / "joined").read_text().splitlines()
    assert flags == ["example", "--dns-cluster-ip", "172.20.0.10", "--kubelet-extra-args"]
    assert "--register-with-taints=nvidia.com/gpu=true:NoSchedule" in kubelet.split()


def test_extra_modules_are_installed_only_when_missing(tmp_path):
    done, calls = boot(tmp_path, fail="^modinfo")
    assert (done.returncode, "linux-modules-extra-6.17.0-1-aws" in calls) == (0, True)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"fail": "^apt-get install"}, "gave up on: apt-get install"),
        ({"fail": "^curl"}, "gave up on: curl"),
        ({"fail": "^gpg.*--verify"}, "gpg"),
        ({"fail": "^efa_installer"}, "efa_installer.sh"),
        ({"fail": "^modprobe ib_umad"}, "modprobe"),
        ({"fail": "^mdadm"}, "mdadm"),
        ({"efa": 7}, "found 7 EFA devices, expected 8"),
        ({"disks": 0}, "no local NVMe disk"),
    ],
)
def test_a_node_that_fails_a_step_says_why_and_never_joins(tmp_path, fault, message):
    done, _ = boot(tmp_path, **fault)
    assert (done.returncode, (tmp_path / "joined").exists()) == (1, False)
    assert message in done.stderr


def test_a_name_stays_text(tmp_path):
    name = "a b'; touch oops; $(touch oops)"
    boot(tmp_path, cluster=name)
    assert (tmp_path / "joined").read_text().splitlines()[0] == name
    assert not (tmp_path / "oops").exists()
