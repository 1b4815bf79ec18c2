"""Record this version's upgrade fixtures, once, as it is released: python -m tests.record_release"""

import json
import os

from gpuyard import __version__
from gpuyard.project.files import Project
from gpuyard.rehearsal.faults import Fault
from tests.benches import bench as start_bench
from tests.released import FIXTURES, RELEASES, STACKS, placeholders
from tests.support import ROOT, up

_OF_THIS_MACHINE = ("created", "modified", "sourcePosition", "stackTrace")


def without_local_names(text, bench):
    for placeholder, value in placeholders(bench.plane).items():
        text = text.replace(value, placeholder)
    return text


def record_state(bench, file):
    resources = json.loads(bench.run("pulumi", "stack", "export", "--show-secrets").stdout)["deployment"]["resources"]
    kept = [{key: value for key, value in item.items() if key not in _OF_THIS_MACHINE} for item in resources]
    lines = ",\n".join(json.dumps(item, sort_keys=True, separators=(",", ":")) for item in kept)
    file.write_text(without_local_names(f'{{"version":3,"deployment":{{"resources":[\n{lines}\n]}}}}\n', bench))
    file.with_suffix(".urns").write_text("".join(f"{urn}\n" for urn in sorted(item["urn"] for item in kept)))


def record_config_maps(bench, file):
    found = bench.kubelet.kube.items("/api/v1/namespaces/gpuyard/configmaps")
    kept = {
        item["metadata"]["name"]: {key: item[key] for key in ("data", "binaryData") if key in item} for item in found
    }
    file.write_text(json.dumps(kept, indent=1) + "\n")


if __name__ == "__main__":
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    for suffix in RELEASES[__version__]:
        file, (stack, settings) = FIXTURES / f"state-{__version__}{suffix}.json", STACKS[suffix]
        if file.exists():
            continue
        # The fault leaves a repair in the cluster's records.
        faults = [Fault.parse("bad-gpu")] if suffix == "-storage" else []
        with start_bench(Project(ROOT), stack, faults, [f"gpuyard:{item}" for item in settings]) as bench:
            up(bench)
            record_state(bench, file)
            if faults:
                record_config_maps(bench, FIXTURES / f"config-maps-{__version__}.json")
