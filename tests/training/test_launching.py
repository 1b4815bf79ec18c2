import json
import math
import subprocess
import time
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from kubeflow_trainer_api.models import (
    TrainerV1alpha1ClusterTrainingRuntime,
    TrainerV1alpha1TrainingRuntime,
    TrainerV1alpha1TrainJob,
)

from gpuyard.clouds.hardware import GPUS
from gpuyard.errors import InputError
from gpuyard.fabric.mounts import Mount
from gpuyard.kube.watching import Watcher
from gpuyard.project.state import Deployment
from gpuyard.rehearsal.aws.api_model import model_problems
from gpuyard.rehearsal.aws.kinds import ResourceKind
from gpuyard.stacks.eks.fabric import EFA
from gpuyard.training.kubernetes import JobTarget, Launch
from gpuyard.training.models import MODELS
from gpuyard.training.plan import make_plan
from gpuyard.training.search import Request
from gpuyard.validation.model.spec import GateSpec
from tests.aws_mocks import eks_stack
from tests.support import ROOT, assert_passed, gpuyard, passed_health

PLAN = ["plan", "--model=llama3-70b", "--nodes=2", "--sequence=8k"]
SAGEMAKER = [
    *PLAN,
    "--emit=sagemaker",
    "--role-arn=arn:aws:iam::111122223333:role/train",
    "--output=s3://lab-runs/out/",
    "--source=s3://lab-runs/code.tar.gz",
]
RESERVED = "--training-plan=arn:aws:sagemaker:us-west-2:111122223333:training-plan/march"


@pytest.fixture(autouse=True)
def outside_any_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_words_of_the_script_stay_text_and_every_variable_is_documented():
    done = gpuyard(*PLAN, "--tokens=1b", "--emit=job", "--", "my train.py", "1e3", "$(HOME)", "no", "a: b")
    _, job = yaml.safe_load_all(done.stdout)
    (container,) = job["spec"]["template"]["spec"]["containers"]
    assert container["command"] == ["torchrun", "--", "my train.py", "1e3", "$$(HOME)", "no", "a: b"]
    assert "'1e3'" in done.stdout
    page, names = (ROOT / "docs/training.md").read_text(), [entry["name"] for entry in container["env"]]
    assert [name for name in names if name.startswith("GPUYARD") and f"`{name}`" not in page] == []


@pytest.fixture
def on_stack(monkeypatch):
    """Plans for a stack with three nodes, shared storage, a bucket, and 100 hours of its reservation left."""
    shared = Mount(name="shared", path="/shared", csi={"driver": "fsx.csi.aws.com"}, namespaces=["ml"])
    spec = GateSpec(
        pool="gpu", selector={"a": "b"}, nodes=3, gpus_per_node=8, devices_per_node=8, fabric=EFA, mounts=[shared]
    )
    outputs = {
        "cluster": {"checkpoints": {"namespace": "ml", "service_account": "trainer", "bucket": "lab"}},
        "recipe": {"charts": {"kubeflow-trainer": "2.3.0"}},
        "pools": {"gpu": {"usable_until": (datetime.now(UTC) + timedelta(hours=100)).isoformat()}},
    }
    resources = [
        {"type": "pulumi:pulumi:Stack", "outputs": outputs},
        {"type": "pulumi-python:dynamic/gpuyard:Measurement", "outputs": {"spec": spec.model_dump_json()}},
    ]
    monkeypatch.setattr(Deployment, "of", lambda _: Deployment({"resources": resources}))
    monkeypatch.setattr(Deployment, "cluster", lambda *_, **__: None)
    monkeypatch.setattr("gpuyard.training.job_pool.read_health", passed_health)
    return lambda *flags: gpuyard("plan", "--model=llama3-8b", "--sequence=8k", "--stack=lab", *flags)


def by_kind(done):
    return {item["kind"]: item for item in yaml.safe_load_all(done.stdout)}


def env_of(done):
    objects = by_kind(done)
    job, train_job = objects.get("Job"), objects.get("TrainJob")
    entries = (job["spec"]["template"]["spec"]["containers"][0] if job else train_job["spec"]["trainer"])["env"]
    found = {entry["name"]: entry.get("value", entry.get("valueFrom")) for entry in entries}
    assert len(found) == len(entries)
    return found


def test_a_selected_stack_that_cannot_be_unlocked_is_not_taken_for_none(on_stack, monkeypatch):
    readable = Deployment.of(None)

    def export(_, *, secrets=True):
        if secrets:
            raise InputError("pulumi stack export: passphrase must be set")
        return readable

    monkeypatch.setattr(Deployment, "of", export)
    monkeypatch.chdir(ROOT)
    done = gpuyard("plan", "--model=8b", "--nodes=2", "--sequence=8k", "--emit=job")
    assert (done.exit_code, done.stdout, "passphrase" in done.stderr) == (2, "", True)


def test_the_node_count_comes_from_the_stack(on_stack):
    assert json.loads(on_stack("--format=json").stdout)["nodes"] == 3
    assert by_kind(on_stack("--emit=job"))["Job"]["spec"]["completions"] == 3
    assert json.loads(on_stack("--format=json", "--nodes=64", "--gpu=h100").stdout)["nodes"] == 64
    alone = gpuyard("plan", "--model=8b", "--sequence=8k")
    assert (alone.exit_code, "--nodes: missing" in alone.stderr) == (2, True)


@pytest.mark.parametrize("flags", [[], ["--nodes=3"], ["--emit=job"]])
def test_a_forecast_beyond_the_reservation_is_warned_of(on_stack, flags):
    assert "reservation" not in on_stack("--tokens=1b", *flags).stderr
    assert "may outlast the pool's reservation" in on_stack("--tokens=150b", *flags).stderr
    assert "outlasts the pool's reservation, which leaves 100.0 hours" in on_stack("--tokens=1t", *flags).stderr


@pytest.mark.parametrize("emit", ["--emit=job", "--emit=trainjob"])
def test_variables_secrets_and_the_checkpoint_folder_reach_the_script(on_stack, emit):
    done = on_stack(emit, "--name=run", "--restarts=2", "--env=NOTE=a=$(b)", "--secret=HF_TOKEN=hf/token")
    env = env_of(done)
    assert (env["NOTE"], env["HF_TOKEN"]) == ("a=$$(b)", {"secretKeyRef": {"name": "hf", "key": "token"}})
    assert (env["GPUYARD_CHECKPOINT_DIR"], "nowhere" in done.stderr) == ("/shared/checkpoints/run", False)
    assert env_of(on_stack(emit, "--env=GPUYARD_CHECKPOINT_DIR=/shared/x"))["GPUYARD_CHECKPOINT_DIR"] == "/shared/x"


@pytest.mark.parametrize("emit", ["--emit=job", "--emit=trainjob"])
def test_another_namespace_gets_its_own_volumes_and_not_the_buckets_account(on_stack, emit):
    assert "PersistentVolume" not in by_kind(on_stack(emit))
    done = on_stack(emit, "--namespace=team", "--restarts=1")
    objects = by_kind(done)
    assert objects.pop("PersistentVolume")["spec"]["claimRef"]["namespace"] == "team"
    assert {item["metadata"]["namespace"] for item in objects.values()} == {"team"}
    assert f"claimName: {objects['PersistentVolumeClaim']['metadata']['name']}" in done.stdout
    assert ("serviceAccountName" in done.stdout, "GPUYARD_CHECKPOINTS" in env_of(done)) == (False, False)
    assert "Only jobs in ml" in done.stderr
    # `kubectl delete -f` on another job must leave this one's volumes alone.
    other = on_stack(emit, "--namespace=team", "--name=other")
    assert objects["PersistentVolumeClaim"]["metadata"]["name"] not in other.stdout
    assert f"claimName: {by_kind(other)['PersistentVolumeClaim']['metadata']['name']}" in other.stdout


def test_jobs_of_one_name_share_no_checkpoint_folder(on_stack):
    def folder(namespace):
        return env_of(on_stack("--emit=job", f"--namespace={namespace}"))["GPUYARD_CHECKPOINT_DIR"]

    assert folder("ml") == "/shared/checkpoints/train", "where the stack's own jobs have always kept theirs"
    assert folder("team") == "/shared/checkpoints/train.team"
    resources = Deployment.of(None).resources
    resources[0]["outputs"]["cluster"]["storage"] = {"namespace": "team", "first_namespace": "ml"}
    assert folder("team") == "/shared/checkpoints/train.team", "an edit of storage.namespace moves no folder"
    resources.append({"type": "aws:ec2/vpc:Vpc", "inputs": {"tags": {"gpuyard:testbed": "pr-1"}}})
    assert folder("ml") == "/shared/checkpoints/train.ml.pr-1"


def test_restarts_with_nowhere_to_checkpoint_are_warned_of():
    flags = [*PLAN, "--emit=job", "--restarts=0"]
    assert "nowhere to checkpoint" in gpuyard(*flags).stderr
    assert "nowhere" not in gpuyard(*flags, "--env=GPUYARD_CHECKPOINT_DIR=/mine").stderr


def test_a_train_job_that_restarts_brings_a_runtime_with_the_jobs_policy(on_stack):
    runtime, job = by_kind(on_stack("--emit=trainjob", "--restarts=2")).values()
    plain = by_kind(on_stack("--emit=job", "--restarts=2"))["Job"]["spec"]
    assert TrainerV1alpha1TrainingRuntime.from_dict(runtime).to_dict() == runtime
    assert job["spec"]["runtimeRef"] == {"kind": runtime["kind"], "name": runtime["metadata"]["name"]}
    inner = runtime["spec"]["template"]["spec"]["replicatedJobs"][0]["template"]["spec"]
    assert all(inner[key] == plain[key] for key in ("podFailurePolicy", "backoffLimit", "backoffLimitPerIndex"))
    assert job["spec"]["trainer"]["command"] == plain["template"]["spec"]["containers"][0]["command"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--env=hf_private"], "entry 1 is not VARIABLE=VALUE"),
        (["--env=A B=1"], "entry 1 is not"),
        (["--env=A=1", "--secret=A=b/c"], "A is given twice"),
        (["--env=GPUYARD_TP=2"], "comes from the plan"),
        (["--env=PET_NNODES=2"], "comes from the plan"),
        (["--secret=HF_TOKEN=hf_private"], "NAME/KEY"),
        (["--secret=A=b/c/d"], "NAME/KEY"),
        (["--namespace=My Team"], "'My Team' is refused"),
        (["--restarts=-1"], "--restarts"),
    ],
)
def test_a_bad_job_setting_is_refused_without_repeating_a_token(flags, cause):
    done = gpuyard(*PLAN, "--emit=job", *flags)
    assert (done.exit_code, done.stdout) == (2, "")
    assert cause in done.stderr
    assert "hf_private" not in done.stderr


def test_nothing_is_emitted_for_a_plan_that_does_not_fit():
    done = gpuyard(*PLAN, "--nodes=1", "--emit=job")
    assert (done.exit_code, done.stdout) == (1, "")


def test_the_train_job_and_its_runtime_keep_every_field_in_upstreams_schema():
    program = eks_stack({"recipe.os": "ubuntu", "recipe.platform": "kubeflow"})
    runtime = json.loads(json.dumps(program.one("ClusterTrainingRuntime").inputs), parse_float=lambda n: int(float(n)))
    spec = GateSpec.model_validate_json(program.one("Measurement").inputs["spec"])
    target = JobTarget(spec, "ml", "trainer", "bucket", "gpu", ["layer-1"])
    plan = make_plan(Request(MODELS["llama3-8b"], GPUS["b200"], 2, 8192))
    (job,) = Launch(target, "run", "image", ["torchrun", "train.py"], 2, plan.variables).train_job()
    assert job["spec"]["runtimeRef"]["name"] == runtime["metadata"]["name"]
    assert not any(entry["name"].startswith("PET_") for entry in job["spec"]["trainer"]["env"])
    for schema, item in ((TrainerV1alpha1TrainJob, job), (TrainerV1alpha1ClusterTrainingRuntime, runtime)):
        assert schema.from_dict(item).to_dict() == item


@pytest.mark.parametrize("capacity", [[RESERVED], ["--spot", "--region=eu-south-2", "--data=s3://lab-runs/text"]])
def test_the_sagemaker_request_passes_botocores_model(capacity):
    done = gpuyard(*SAGEMAKER, *capacity, "--tokens=1b", "--env=RUN=a=$b", "--", "train.py", "--seed", "007")
    request = json.loads(done.stdout)
    assert model_problems(ResourceKind("sagemaker", "CreateTrainingJobRequest"), request) == []
    assert request["ResourceConfig"]["InstanceType"] == "ml.p6-b200.48xlarge"
    assert request["Environment"]["RUN"] == "a=$b"
    assert json.loads(request["HyperParameters"]["seed"]) == "007"
    hours = json.loads(gpuyard(*PLAN, "--tokens=1b", "--format=json").stdout)["forecast"]["hours"]
    limits = request["StoppingCondition"]
    assert hours[1] * 3600 < limits["MaxRuntimeInSeconds"] < limits.get("MaxWaitTimeInSeconds", math.inf)
    account, *_, region = request["AlgorithmSpecification"]["TrainingImage"].split(".")[:4]
    assert (account, region) in [("763104351884", "us-west-2"), ("503227376785", "eu-south-2")]


def test_arguments_survive_the_shell_that_sagemaker_passes_them_through():
    words = ["--config", '{"lr": 1}', "--run", "my run (2); $HOME", "--tag", ""]
    given = json.loads(gpuyard(*SAGEMAKER, RESERVED, "--", "train.py", *words).stdout)["HyperParameters"]
    line = " ".join(f"--{name} {json.loads(value)}" for name, value in given.items() if "sagemaker_" not in name)
    assert subprocess.check_output(["sh", "-c", f"printf '%s\\n' {line}"], text=True).splitlines() == words


def test_a_run_longer_than_sagemaker_allows_is_capped_with_a_warning():
    done = gpuyard(*SAGEMAKER, RESERVED, "--tokens=15t")
    assert json.loads(done.stdout)["StoppingCondition"] == {"MaxRuntimeInSeconds": 28 * 86400}
    assert "28 days" in done.stderr
    assert "at least 2419200 seconds" in done.stderr


def test_without_a_forecast_the_run_time_is_the_default_quota():
    done = gpuyard(*SAGEMAKER, RESERVED)
    assert json.loads(done.stdout)["StoppingCondition"] == {"MaxRuntimeInSeconds": 432_000}
    assert "5 days" in done.stderr


@pytest.mark.parametrize(("tokens", "is_above"), [("1b", False), ("20b", True)])
def test_a_forecast_above_the_default_quota_names_it(tokens, is_above):
    done = gpuyard(*SAGEMAKER, RESERVED, f"--tokens={tokens}")
    seconds = json.loads(done.stdout)["StoppingCondition"]["MaxRuntimeInSeconds"]
    assert (432_000 < seconds < 28 * 86400) == is_above
    assert ("Longest run time for a training job" in done.stderr) == is_above
    assert (f"at least {seconds} seconds" in done.stderr) == is_above


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "either a plan's ARN, or --spot"),
        ([RESERVED, "--spot"], "either a plan's ARN, or --spot"),
        ([RESERVED, "--region=us-east-1"], "in the job's region"),
        (["--spot", "--region=af-south-1"], "--image"),
        ([RESERVED, "--restarts=0"], "--restarts: no effect with --emit sagemaker"),
        ([RESERVED, "--secret=A=b/c", "--namespace=ml"], "--secret, --namespace: no effect"),
        ([RESERVED, f"--env=A={'x' * 513}"], "512 characters"),
        ([RESERVED, "--output=/results"], "--output"),
        ([RESERVED, "--", "train.sh"], "a .py file"),
        ([RESERVED, "--", "train.py", "--verbose"], "--name value"),
    ],
)
def test_a_request_that_sagemaker_would_refuse_is_not_written(flags, cause):
    done = gpuyard(*SAGEMAKER, *flags)
    assert (done.exit_code, done.stdout) == (2, "")
    assert cause in done.stderr


@pytest.mark.bench
@pytest.mark.long
def test_the_job_takes_one_node_a_pod_with_the_stacks_queue_and_bucket(start_bench):
    stack = "eks-b200-training-kueue"
    bench = start_bench("gpuyard:storage.checkpoints=true", stack=stack)
    up = bench.pulumi("up")
    assert up.ok, up.output
    assert_passed(bench, fabric_measured=True)
    done = bench.run("gpuyard", *PLAN, "--emit=job")
    service, job = yaml.safe_load_all(done.stdout)
    kube, storage = bench.kubelet.kube, bench.outputs()["cluster"]["checkpoints"]
    kube.create(f"/api/v1/namespaces/{storage['namespace']}/services", service)
    kube.create(f"/apis/batch/v1/namespaces/{storage['namespace']}/jobs", job)
    with Watcher(kube) as watcher:

        def hosts():
            pods = watcher.items(f"/api/v1/namespaces/{storage['namespace']}/pods")
            return [pod["spec"].get("nodeName") for pod in pods]

        watcher.wait(lambda: len(hosts()) == 2 and all(hosts()), time.monotonic() + 30)
        assert sorted(hosts()) == sorted(machine.name for machine in bench.account.fleet.gpu_machines)
    pod = job["spec"]["template"]
    assert all(machine.reaches_fabric(pod) for machine in bench.account.fleet.gpu_machines)
    assert {"name": "GPUYARD_CHECKPOINTS", "value": f"s3://{storage['bucket']}/train"} in pod["spec"]["containers"][0][
        "env"
    ]
    assert job["metadata"]["labels"] == {"kueue.x-k8s.io/queue-name": "gpu"}
    for flag, cause in (("--nodes=3", "would not start"), ("--emit=trainjob", "Kubeflow"), ("--gpu=h100", "b200")):
        assert cause in bench.run("gpuyard", *PLAN, "--emit=job", flag).stderr
    assert bench.pulumi("destroy").ok
    assert list(bench.account.store.resources) == [storage["bucket"]]
