"""The default stack on the real engine: its preview, and what stands between its pool and its gate."""

import json
import time
from collections.abc import Iterator
from functools import cache, partial

from benchmarks.measuring import ROOT, Row, medians
from gpuyard.project.files import Project
from gpuyard.rehearsal.bench import Bench, Operation, bench

_RECORD_IMPORTS = "import sys; open('imports.txt', 'w').write(' '.join(list(sys.modules)))\n"
_FLAT = """
import contextlib, importlib
for name in open("imports.txt").read().split():
    with contextlib.suppress(ImportError):
        importlib.import_module(name)
import pulumi_aws
for number in range({count}):
    pulumi_aws.ec2.PlacementGroup(f"flat-{{number}}", strategy="cluster")
"""


def previews() -> Iterator[Row]:
    with bench(Project(ROOT), "eks-b200-training") as rehearsal:
        main = rehearsal.project.root / "__main__.py"
        ours = main.read_text()

        def preview(program: str, nodes: int = 2) -> tuple[float]:
            main.write_text(program)
            rehearsal.configure([f"gpuyard:pools.gpu.nodes={nodes}"])
            started = time.perf_counter()
            _succeeded(rehearsal.pulumi("preview"))
            return (time.perf_counter() - started,)

        main.write_text(ours + _RECORD_IMPORTS)
        count = _succeeded(rehearsal.pulumi("preview")).changes
        flat = _FLAT.format(count=count - 1)  # The stack itself is one.
        (base,), (small,), (large,) = medians(
            5, partial(preview, flat), partial(preview, ours), partial(preview, ours, 512)
        )
    yield Row(
        f"Preview, against a flat program of {count} resources", f"{small:.2f} and {base:.2f} s", small / base, 1.2
    )
    yield Row("Preview with 512 nodes, against 2", f"{large:.2f} and {small:.2f} s", large / small, 1.1)


def critical_path() -> Iterator[Row]:
    """With every option that adds resources."""
    settings = ["tags.team=ml", "storage.checkpoints=true", "expiry.at=2099-01-01T00:00:00Z", "pools.spare.nodes=1"]
    with bench(Project(ROOT), "eks-b200-training", settings=[f"gpuyard:{item}" for item in settings]) as rehearsal:
        _succeeded(rehearsal.pulumi("up"))
        between = _between(rehearsal, ":NodeGroup::gpu-nodes", ":Measurement::gpu-nccl")
    names = ", ".join(urn.rpartition("::")[2] for urn in between)
    yield Row("Resources between the GPU pool and its gate", names, len(between), 0, "")


def _between(rehearsal: Bench, first: str, last: str) -> list[str]:
    resources = json.loads(rehearsal.run("pulumi", "stack", "export").stdout)["deployment"]["resources"]
    needs = {item["urn"]: item.get("dependencies", []) for item in resources}

    @cache
    def awaited(urn: str) -> set[str]:
        return set(needs[urn]).union(*map(awaited, needs[urn]))

    pool, gate = (next(urn for urn in needs if urn.endswith(end)) for end in (first, last))
    if pool not in awaited(gate):
        raise SystemExit("The gate does not wait for its pool.")
    return sorted(urn for urn in awaited(gate) if pool in awaited(urn))


def _succeeded(operation: Operation) -> Operation:
    if not operation.ok:
        raise SystemExit(operation.output)
    return operation
