import json
import re
import shlex

import pytest

from gpuyard.errors import InputError
from gpuyard.recipes.catalog import Catalog
from gpuyard.recipes.resolver import resolve
from gpuyard.validation.calibration.overlay import overlay_of, threshold_for
from gpuyard.validation.calibration.threshold import calibration_of
from gpuyard.validation.model.from_recipe import recipe_threshold
from gpuyard.validation.model.reasons import reason
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Verdict
from tests.aws_mocks import eks_stack
from tests.support import ROOT, gpuyard, write_files

B200 = {"service": "eks", "accelerator": "b200", "intent": "training"}


def runs(*figures, nodes=2, **changes):
    fields = {"status": "passed", "fabric_measured": True, "environment": {"instance_type": "p6-b200.48xlarge"}}
    return [Verdict(busbw=figure, nodes=["n"] * nodes, **fields | changes) for figure in figures]


@pytest.mark.parametrize(("figures", "constraint"), [((684, 676, 690), ">= 640"), ((2.9, 2.95, 3), ">= 2.7")])
def test_the_constraint_lies_a_margin_below_the_slowest_run(figures, constraint):
    assert calibration_of(runs(*figures)).constraint == constraint


@pytest.mark.parametrize(
    ("verdicts", "said"),
    [
        (runs(684, 684), "3 runs"),
        (runs(684, 600, 684), "spread by 12.3%"),
        (runs(684, 684) + runs(684, status="failed"), "Run 3 is failed"),
        (runs(375, 375, 375, warnings=[reason("below-published")]), "unhealthy"),
        (runs(720, 720, 720, fabric_measured=False), "No fabric"),
        (runs(684, 684) + runs(684, fingerprint="other"), "changed"),
    ],
)
def test_it_refuses(verdicts, said):
    result = calibration_of(verdicts)
    assert (result.constraint, said in result.refusal) == (None, True)


def calibrated(folder, *sets, criteria=B200):
    applied = resolve(Catalog(), criteria).applied_overlays
    overlays = [overlay_of(calibration_of(verdicts), criteria, applied) for verdicts in sets]
    return write_files(folder, {f"data/{item['metadata']['name']}.yaml": item for item in overlays})


def test_a_figure_never_holds_for_a_larger_pool(tmp_path):
    project = calibrated(tmp_path, runs(684, 684, 684), runs(380, 380, 380, nodes=4))
    program = eks_stack({"recipe.data": "data", "pools.four.nodes": 4, "pools.nine.nodes": 9}, project=project)
    specs = [GateSpec.model_validate_json(item.inputs["spec"]) for item in program.all("Measurement")]
    assert {spec.nodes: spec.threshold.busbw for spec in specs} == {2: 645, 4: 360, 9: 350}


def test_it_holds_for_its_own_hardware_alone_and_a_simulated_one_only_in_a_rehearsal(tmp_path):
    recipe = resolve(Catalog(data=calibrated(tmp_path, runs(684, 684, 684, simulated=True)) / "data"), B200)

    def threshold(instance_type, simulated=True):
        return threshold_for(recipe, recipe_threshold(recipe), 2, instance_type, simulated=simulated).busbw

    assert (threshold("p6-b200.48xlarge"), threshold("other")) == (645, 350)
    with pytest.raises(InputError, match="simulated"):
        threshold("p6-b200.48xlarge", simulated=False)


@pytest.mark.parametrize(
    ("second", "differs"), [(runs(670, 671, 672), True), (runs(679, 680, 681), False), (runs(100), None)]
)
def test_a_difference_must_exceed_the_runs_own_spread(tmp_path, second, differs):
    other = calibration_of(second) if second[1:] else second[0]
    write_files(
        tmp_path, {"a": calibration_of(runs(680, 684, 686)).model_dump_json(), "b": other.model_dump_json(), "c": "[1]"}
    )
    result = json.loads(gpuyard("compare", tmp_path / "a", tmp_path / "b", "--format=json").stdout)
    assert (result["differs"], result["setup"], result["busbw"][0]) == (differs, {}, 684)
    assert gpuyard("compare", tmp_path / "a", tmp_path / "c").exit_code == 2


@pytest.mark.bench
def test_the_experiment_in_the_docs(start_bench):
    bench, outputs = start_bench(stack="eks-b200-ubuntu-training"), []
    script = re.findall(r"(?s)```sh\n(gpuyard testbed up.*?)```", (ROOT / "docs/gate.md").read_text())[0]
    *lines, down = script.replace("\\\n", "").splitlines()
    for line in lines:
        token = re.search(r"restart-\w+", "".join(outputs))
        done = bench.run("sh", "-c", line.replace("TOKEN", token[0] if token else ""))
        assert done.returncode == (2 if len(outputs) == 2 else 0), done.stderr
        outputs.append(done.stdout)
    parameter = "NVreg_GrdmaPciTopoCheckOverride"
    for said in (f"module parameters: {parameter}=1 -> {parameter}=0", "within the runs' own spread", "SIMULATED"):
        assert said in outputs[-1]
    assert "Trend, in GB/s (simulated)" in bench.run("gpuyard", "status", "testbed-ab", "--format=html").stdout
    assert bench.run("gpuyard", "calibrate", "testbed-ab", "--runs=3", "--write=mine").returncode == 0
    recipe = resolve(Catalog(data=bench.project.root / "mine"), B200 | {"os": "ubuntu"})
    assert recipe_threshold(recipe).busbw == 640
    assert bench.run(*shlex.split(down)).returncode == 0
