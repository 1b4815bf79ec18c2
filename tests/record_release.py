"""Record this version's upgrade fixtures, once, as it is released: python -m tests.record_release"""

import json
import os

from gpuyard import __version__
from gpuyard.project.files import Project
from gpuyard.rehearsal.faults import Fault
from tests.benches import bench as start_bench
from tests.released import FIXTURES, RELEASES, ROLLED_TO, STACKS, placeholders
from tests.support import ROOT, up

_OF_THIS_MACHINE = ("created", "modified", "sourcePosition", "stackTrace")


def without_local_names(text, bench):
    for placeholder, value in placeholders(bench.plane).items():
        text = text.replace(value, placeholder)
    return text


def record_state(bench, file):
    resources = json.loads(bench.run("pulumi", "stack", "export", "--show-secrets").stdout)["deployment"]["resources"]
    kept = [{key: value for key, value in item.items() if key not in _OF_THIS_MACHINE} for item in resources]
    for item in (item for item in kept if "/code-" in item["urn"]):  # A megabyte of our own source, for the watch.
        for side in ("inputs", "outputs"):
            item[side] |= {"data": {}, "binaryData": {}}
    lines = ",\n".join(json.dumps(item, sort_keys=True, separators=(",", ":")) for item in kept)
    file.write_text(without_local_names(f'{{"version":3,"deployment":{{"resources":[\n{lines}\n]}}}}\n', bench))
    file.with_suffix(".urns").write_text("".join(f"{urn}\n" for urn in sorted(item["urn"] for item in kept)))


def record_config_maps(bench, file):
    found = bench.kubelet.kube.items("/api/v1/namespaces/gpuyard/configmaps")
    kept = {
        item["metadata"]["name"]: {key: item[key] for key in ("data", "binaryData") if key in item} for item in found
    }
    file.write_text(json.dumps(kept, indent=1) + "\n")


def roll_halfway(bench):
    """A job keeps two of the old nodes."""
    for line in (
        'eval "$(pulumi stack output kubeconfig_command)"',
        "gpuyard submit --namespace vision --name long --nodes 2 --image IMAGE -- train",
        "kubectl wait --namespace vision job/long --for 'jsonpath={.status.ready}=2' --timeout 3m",
        f"pulumi config set --path gpuyard:{ROLLED_TO.replace('=', ' ')}",
        "gpuyard roll --yes --once; [ $? = 3 ]",
        "pulumi refresh --yes",
    ):
        bench.run("bash", "-c", line).check_returncode()


if __name__ == "__main__":
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    for suffix in RELEASES[__version__]:
        file, (stack, settings) = FIXTURES / f"state-{__version__}{suffix}.json", STACKS[suffix]
        if file.exists():
            continue
        # The fault leaves a repair in the cluster's records.
        faults = [Fault.parse("bad-gpu")] if suffix == "-storage" else []
        with start_bench(
            Project(ROOT), stack, faults, [f"gpuyard:{item}" for item in settings if item != ROLLED_TO]
        ) as bench:
            up(bench)
            if ROLLED_TO in settings:
                roll_halfway(bench)
            record_state(bench, file)
            if faults or ROLLED_TO in settings:
                record_config_maps(bench, FIXTURES / f"config-maps-{__version__}.json")
