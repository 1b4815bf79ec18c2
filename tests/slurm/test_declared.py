"""The login pod, its users, containers and accounting, as the stack declares them."""

import json

import pytest

from gpuyard.components.kubernetes.prometheus_volume import SlurmVolumeProvider
from gpuyard.errors import ConsentNeeded, InputError
from gpuyard.project.state import Deployment
from gpuyard.support.trees import leaves, merged
from tests.aws_mocks import eks_stack
from tests.pinned_charts import chart_defaults
from tests.racks.stacks import rack_stack, spec_of, values_of
from tests.recipes.test_against_upstream import is_known
from tests.support import assert_passed, token_in, up
from tests.validation.pools import eventually

SLURM = {"recipe.platform": "slurm", "storage.shared.sizeGib": 1200}
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIA== laptop"
USER = {"slurm.users.first": {"uid": 2001, "sshKey": KEY}}
ACCOUNTING = {"slurm.accounting": {"host": "db.example.com", "passwordSecret": "db"}}


def pods(program):
    """The login pod's container and the worker's, each with its volumes by mount path."""
    for kind, name in (("LoginSet", "login"), ("NodeSet", "slurmd")):
        spec = program.one(kind).inputs["spec"]
        volumes = {item["name"]: item for item in spec["template"]["spec"]["volumes"]}
        yield spec[name], {mount["mountPath"]: volumes[mount["name"]] for mount in spec[name]["volumeMounts"]}


def state_of(program):
    kept = [item for item in program.resources if item.kind in ("NodeSet", "LoginSet", "ConfigMap")]
    return Deployment({"resources": [{"type": item.type, "urn": item.urn, "inputs": item.inputs} for item in kept]})


def test_with_no_users_there_is_a_private_login_pod_with_the_workers_storage_and_pyxis():
    program = eks_stack(SLURM | {"mirror": "mirror.example.com"})
    (login, at_login), (worker, at_worker) = pods(program)
    assert at_login["/shared"] == at_worker["/shared"]
    assert [item["image"] for item in (login, worker)] == [
        f"mirror.example.com/slinkyproject/{name}-pyxis:26.05-ubuntu26.04" for name in ("login", "slurmd")
    ]
    assert program.one("LoginSet").inputs["spec"]["service"]["spec"] == {"type": "ClusterIP"}
    assert "privileged" not in login["securityContext"]
    assert all(program.waits_for(program.one("LoginSet"), claim) for claim in program.all("PersistentVolumeClaim"))
    assert "/usr/share/pyxis/*" in values_of(program, "slurm")["configFiles"]["plugstack.conf"]


def test_a_new_user_restarts_no_pod_and_leaves_the_verdict_standing():
    before, after = eks_stack(SLURM), eks_stack(SLURM | USER)
    assert all(before.one(kind).inputs == after.one(kind).inputs for kind in ("LoginSet", "NodeSet"))
    assert spec_of(before).measured_inputs() == spec_of(eks_stack(SLURM | USER | ACCOUNTING)).measured_inputs()
    rules = [rule for role in after.all("Role") if role.inputs.get("rules") for rule in role.inputs["rules"]]
    assert {name for rule in rules for name in rule["resources"]} == {"services", "pods", "pods/portforward"}


def test_running_workers_and_an_image_of_ones_own_get_pyxis_only_when_asked():
    def image(edits, **options):
        return eks_stack(SLURM | edits, **options).one("NodeSet").inputs["spec"]["slurmd"]["image"].rpartition("/")[2]

    plain, with_pyxis = (state_of(eks_stack(SLURM | {"slurm.containers": value})) for value in (False, True))
    assert image({}, deployed=plain).startswith("slurmd:")
    assert image({}, deployed=with_pyxis) == image({})
    with pytest.raises(ConsentNeeded, match="the login pod's sessions") as refusal:
        image({"slurm.containers": True}, deployed=plain)
    asked = {"slurm.containers": True, "allowRestart": token_in(str(refusal.value))}
    assert image(asked, deployed=plain) == image({})
    assert image({"recipe.overrides.slurm.nodesetDefaults.slurmd.image.tag": "efa"}) == "slurmd:efa"


def test_a_directory_and_a_claim_of_ones_own_reach_both_kinds_of_pod():
    own = {"recipe.overrides.slurm.nodesetDefaults.podSpec.volumes": [{"name": "own", "emptyDir": {}}]}
    program = rack_stack({"recipe.platform": "slurm", "slurm": {"sssdSecret": "ldap", "sharedClaim": "homes"}, **own})
    (_, at_login), (_, at_worker) = pods(program)
    assert (
        at_login["/shared"]
        == at_worker["/shared"]
        == {"name": "shared", "persistentVolumeClaim": {"claimName": "homes"}}
    )
    assert (
        at_worker["/etc/sssd/sssd.conf"]["secret"]["secretName"]
        == program.one("LoginSet").inputs["spec"]["sssdConfRef"]["name"]
        == "ldap"
    )
    assert '"own"' in json.dumps(program.one("NodeSet").inputs)


def test_every_value_is_a_key_of_the_real_chart(reference):
    values = values_of(rack_stack({"recipe.platform": "slurm", **ACCOUNTING}), "slurm")
    assert values["accounting"]["storageConfig"]["passwordKeyRef"] == {"name": "db", "key": "password"}
    defaults = chart_defaults(reference, "slurm")
    paths = [path for path, _, _ in leaves(merged({}, values))]
    assert [path for path in paths if not is_known(defaults, path)] == []


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        (USER, "slurm.users: it has no effect without `platform: slurm`"),
        ({"recipe.platform": "slurm", **USER}, "slurm.users: homes need /shared"),
        (SLURM | USER | {"slurm.sssdSecret": "ldap"}, "either from your directory or"),
        (SLURM | USER | {"slurm.users.second": {"uid": 2001, "sshKey": KEY}}, "second.uid: first has 2001 too"),
        (SLURM | {"slurm.users.root": {"uid": 2001, "sshKey": KEY}}, "have an account of that name"),
        (SLURM | {"slurm.users": {"a:0": {"uid": 2001, "sshKey": KEY}}}, "Start with a letter"),
        (SLURM | USER | {"slurm.users.first.uid": 0}, "slurm.users.first.uid: 0 is refused"),
        (
            SLURM | USER | {"slurm.users.first.sshKey": "-----BEGIN OPENSSH PRIVATE KEY-----"},
            "sshKey: the value is refused",
        ),
        (SLURM | {"slurm.accounting.host": "db"}, "slurm.accounting.passwordSecret: missing"),
        (SLURM | {"slurm.sharedClaim": "homes"}, "at /shared already"),
    ],
)
def test_refusals(edits, message):
    with pytest.raises(InputError, match=message):
        eks_stack(edits)


def test_a_uid_that_owns_a_home_cannot_change():
    with pytest.raises(InputError, match="belong to 2001"):
        eks_stack(SLURM | USER | {"slurm.users.first.uid": 2002}, deployed=state_of(eks_stack(SLURM | USER)))


@pytest.mark.parametrize(
    ("name", "uid", "message"), [("first", 2002, "belong to 2001"), ("second", 2001, "owns the home of first")]
)
def test_a_removed_user_still_owns_their_name_and_uid(name, uid, message):
    removed = state_of(eks_stack(SLURM, deployed=state_of(eks_stack(SLURM | USER))))
    with pytest.raises(InputError, match=message):
        eks_stack(SLURM | {f"slurm.users.{name}": {"uid": uid, "sshKey": KEY}}, deployed=removed)


def test_workers_say_that_they_have_pyxis_and_follow_the_directorys_secret():
    program = eks_stack(SLURM | {"slurm.sssdSecret": "ldap"})
    workers = program.one("NodeSet").inputs["spec"]
    assert (workers["extraConf"], workers["ssh"]["sssdConfRef"]["name"]) == ("Gres=gpu:8 Features=pyxis", "ldap")
    assert values_of(program, "slurm")["controller"]["extraConfMap"]["PropagateResourceLimitsExcept"] == "MEMLOCK"


def test_other_homes_need_consent():
    def with_claim(name, **options):
        return rack_stack({"recipe.platform": "slurm", "slurm.sharedClaim": name}, **options)

    with pytest.raises(ConsentNeeded, match="homes on the claim a"):
        with_claim("b", deployed=state_of(with_claim("a")))


@pytest.mark.bench
def test_the_shipped_stack_rehearses_with_shared_storage_and_a_user(start_bench):
    bench = start_bench("gpuyard:storage.deleteOnDestroy=true", stack="eks-b200-training-slurm")
    up(bench)
    assert_passed(bench, fabric_measured=True)
    kube, pods_path = bench.kubelet.kube, "/api/v1/namespaces/slurm/pods"

    def with_shared():
        found = [pod for pod in kube.items(pods_path) if "gpuyard-shared-" in str(pod["spec"].get("volumes"))]
        return len(found) == 3 and {pod["metadata"]["uid"] for pod in found if pod["status"]["phase"] == "Running"}

    before = eventually(lambda: len(with_shared() or ()) == 3 and with_shared())
    bench.kubelet.slurm_jobs.add(bench.account.fleet.gpu_machines[0].name)
    up(bench, "slurm.users.first.uid=2001", f"slurm.users.first.sshKey={KEY}")
    assert_passed(bench, fabric_measured=True)
    assert with_shared() == before
    assert kube.get("/api/v1/namespaces/slurm/configmaps/gpuyard-slurm")["data"]["first.keys"] == f"{KEY}\n"
    assert bench.pulumi("up").changes == 0

    bench.configure(["gpuyard:slurm.containers=false"])
    assert "the login pod's sessions" in bench.pulumi("up").output
    assert with_shared() == before

    # As Slinky's StatefulSet would. Without the finalizer that only a real controller manager takes off.
    claims, labels = "/api/v1/namespaces/slurm/persistentvolumeclaims", {"name": "slurmctld", "instance": "slurm"}
    metadata = {"name": "state", "labels": {f"app.kubernetes.io/{key}": value for key, value in labels.items()}}
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "4Gi"}}}
    kube.create(claims, {"metadata": metadata, "spec": spec})
    kube.send("PATCH", f"{claims}/state", {"metadata": {"finalizers": None}})
    SlurmVolumeProvider().delete("", {"kubeconfig": kube.kubeconfig, "namespace": "slurm"})
    assert (kube.get(f"{claims}/state"), bench.pulumi("destroy").ok) == (None, True)
