import re
import subprocess
from types import SimpleNamespace

import pytest

from gpuyard.fabric.mounts import Mount
from gpuyard.validation.stages.storage import judge_mounts
from gpuyard.validation.test_pods import pod_failures
from gpuyard.validation.test_pods.jobs import PodResult
from gpuyard.validation.test_pods.manifests import POD_SCRIPT
from gpuyard.validation.test_pods.pod_checks import MOUNTS
from tests.support import codes

SHARED = Mount(name="shared", path="/shared", csi={"driver": "fsx.csi.aws.com", "volumeHandle": "fs-1"})


def test_the_pods_own_check_reads_writes_and_leaves_nothing(tmp_path):
    folder = tmp_path / "a $b"
    folder.mkdir()
    cases = [(folder, False), ("/proc", True), ("/proc/sys", False), (tmp_path / "absent", True)]
    spec = SimpleNamespace(
        mounts=[SHARED.model_copy(update={"path": str(path), "read_only": mode}) for path, mode in cases]
    )
    function = re.search(r"(?ms)^try_mount\(.*?^}", POD_SCRIPT.read_text())[0]
    output = subprocess.run(
        ["bash", "-c", f"{function}\n{MOUNTS.command(spec)}"], capture_output=True, text=True
    ).stdout
    pod = PodResult(0, "n", 0, f"gpuyard-begin: mounts\n{output}\ngpuyard-end: mounts 0")
    found = [item.reason.message.partition(":")[0] for item in judge_mounts(SimpleNamespace(spec=spec, pods=[pod]))]
    assert (found, list(folder.iterdir())) == (["cannot write /proc/sys", f"cannot read {tmp_path}/absent"], [])


@pytest.mark.bench
def test_new_storage_is_measured_and_a_node_that_cannot_mount_it_is_named(pool, monkeypatch):
    pool.add(2).validate()
    assert codes(pool.standing(mounts=[SHARED])) == ["stale"]
    verdict = pool.validate(mounts=[SHARED])
    assert (verdict.reasons, verdict.status) == ([], "passed")
    pool.machines[1].faults.add("no-mount")
    monkeypatch.setattr(pod_failures, "_PATIENCE_SECONDS", 2)
    verdict = pool.validate(mounts=[SHARED])
    assert (codes(verdict), verdict.suspects) == (["mount-failed"], [pool.machines[1].name])
