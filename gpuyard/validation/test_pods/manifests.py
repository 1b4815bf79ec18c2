"""The Kubernetes objects of one gate run."""

from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from gpuyard.fabric.mounts import Mount, volume_objects
from gpuyard.fabric.pod import fabric_pod, literal, variables
from gpuyard.fabric.racks import compute_domain
from gpuyard.kube.client import Object
from gpuyard.labels import GATE_NAMESPACE, GPU_TOLERATION, POOL_LABEL, QUARANTINE_TAINT, UNTESTED_TAINT, toleration
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.test_pods.pod_checks import MOUNTS, POD_CHECKS, PodCheck, check_variables

MANAGED_BY = "app.kubernetes.io/managed-by"
RUN_LABEL = "gpuyard/run"
TEST_LABEL = "gpuyard/test"
CONTAINER = "nccl"
PLACEMENT_GATE = "gpuyard/placement"
POD_SCRIPT = Path(__file__).with_name("pod.sh")

_KEYS = "/etc/gpuyard-ssh"
PRIORITY_CLASS = "gpuyard-gate"
_POD: Object = {"priorityClassName": PRIORITY_CLASS, "automountServiceAccountToken": False, "enableServiceLinks": False}
# A node that is out of service must still be tested.
_TOLERATIONS = list(map(toleration, (QUARANTINE_TAINT, UNTESTED_TAINT, "node.kubernetes.io/unschedulable")))
_PEER_WAIT = 900
_RUN_LIMIT = 600
_CHECK_LIMIT = 120
_FABRIC_WAIT = 300
_IMEX_WAIT = 30


def namespace() -> Object:
    # IPC_LOCK is outside the baseline Pod Security level.
    labels = {"pod-security.kubernetes.io/enforce": "privileged", MANAGED_BY: "gpuyard"}
    return {"metadata": {"name": GATE_NAMESPACE, "labels": labels}}


def priority_class() -> Object:
    return {"metadata": {"name": PRIORITY_CLASS}, "value": 0, "preemptionPolicy": "Never"}


@dataclass(frozen=True)
class RunManifests:
    spec: GateSpec
    run: str

    @property
    def labels(self) -> dict[str, str]:
        return {POOL_LABEL: self.spec.pool, RUN_LABEL: self.run}

    def metadata(self, name: str) -> Object:
        return {"name": name, "labels": self.labels}

    def secret(self) -> Object:
        """A key made for this run. It exists in this Secret and nowhere else."""
        key = Ed25519PrivateKey.generate()
        openssh = serialization.PrivateFormat.OpenSSH
        private = key.private_bytes(serialization.Encoding.PEM, openssh, serialization.NoEncryption())
        public = key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
        return {
            "metadata": self.metadata(self.run),
            "stringData": {"key": private.decode(), "key.pub": public.decode()},
        }

    def service(self) -> Object:
        selector = {TEST_LABEL: self.run}
        spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector}
        return {"metadata": self.metadata(self.run), "spec": spec}

    def domain(self) -> Object:
        """One for the whole run, since a node can be in only one ComputeDomain at a time."""
        return compute_domain(self.metadata(self.run))

    @property
    def mounts(self) -> list[Mount]:
        """The pool's mounts, renamed for this run, since a volume whose claim has gone never binds again."""
        return [mount.model_copy(update={"name": f"{mount.name}-{self.run}"}) for mount in self.spec.mounts]

    def volumes(self) -> list[Object]:
        objects = volume_objects(self.mounts, GATE_NAMESPACE)
        return [{**item, "metadata": {**item["metadata"], "labels": self.labels}} for item in objects]

    def image_puller(self) -> Object:
        """Asks for no GPU, so the pull overlaps the driver's start."""
        labels = {**self.labels, "gpuyard/pull": self.run}
        container = {
            "name": "pull",
            "image": self.spec.fabric.image,
            "command": ["sleep", "infinity"],
            # CUDA images ask the runtime for every GPU unless told otherwise.
            "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
        }
        pod = {
            **_POD,
            "containers": [container],
            "nodeSelector": self.spec.selector,
            "tolerations": [GPU_TOLERATION, *self.spec.tolerations, *_TOLERATIONS],
            **(_pinned_to(self.spec.only) if self.spec.only else {}),
        }
        pod["terminationGracePeriodSeconds"] = 0
        spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
        return {"metadata": self.metadata(f"{self.run}-pull"), "spec": spec}

    def job(
        self, name: str, nodes: list[str], seconds_left: float, checks: tuple[PodCheck, ...] = POD_CHECKS
    ) -> Object:
        """An all-reduce across the nodes."""
        container = self._container(name, len(nodes), seconds_left, checks)
        return self._job(name, nodes, seconds_left, container, self.mounts if MOUNTS in checks else [], self.run)

    def dcgm_job(self, name: str, nodes: list[str], seconds_left: float) -> Object:
        limit = max(1, int(seconds_left * 0.9))
        diagnostic = (
            f"-r {self.spec.dcgm_level} -j --timeout {limit} --expectedNumEntities gpu:{self.spec.gpus_per_node}"
        )
        container = {
            "name": CONTAINER,
            "image": self.spec.dcgm_image,
            "command": ["sh", "-c", f"nv-hostengine >/dev/null && dcgmi diag {diagnostic}"],
            "securityContext": {"runAsUser": 0, "capabilities": {"add": ["SYS_ADMIN"]}},
        }
        return self._job(name, nodes, seconds_left, container, [])

    def _job(
        self, name: str, nodes: list[str], seconds_left: float, container: Object, mounts: list[Mount], domain: str = ""
    ) -> Object:
        pod = {
            **_POD,
            "restartPolicy": "Never",
            "subdomain": self.run,
            "tolerations": _TOLERATIONS,
            "terminationGracePeriodSeconds": 5,
            "volumes": [{"name": "ssh", "secret": {"secretName": self.run, "defaultMode": 0o400}}],
        }
        if self.spec.only or len(nodes) < self.spec.nodes:
            # Every pod gets the whole template, so a long list of nodes is left out. See `placement_patch`.
            pod |= _pinned_to(nodes) if len(nodes) <= 2 else {"schedulingGates": [{"name": PLACEMENT_GATE}]}
        template = fabric_pod(self.spec.model_copy(update={"mounts": mounts}), container, pod, domain)
        template["metadata"]["labels"] = {**self.labels, TEST_LABEL: self.run}
        spec = {
            "completionMode": "Indexed",
            "completions": len(nodes),
            "parallelism": len(nodes),
            # Under backoffLimit, the first failure would delete the other pods and their logs.
            "backoffLimitPerIndex": 0,
            # These two free the GPUs even if the machine that runs the gate disappears.
            "activeDeadlineSeconds": int(seconds_left) + 120,
            "ttlSecondsAfterFinished": int(seconds_left) + 600,
            "template": template,
        }
        return {"metadata": self.metadata(name), "spec": spec}

    def _container(self, job: str, nodes: int, seconds_left: float, checks: tuple[PodCheck, ...]) -> Object:
        fabric = self.spec.fabric
        env = {
            **fabric.test_env,
            **fabric.env,
            "GPUYARD_FORWARD": " ".join(fabric.test_env | fabric.env),
            "GPUYARD_JOB": job,
            "GPUYARD_SERVICE": self.run,
            "GPUYARD_NODES": nodes,
            "GPUYARD_GPUS": self.spec.gpus_per_node,
            "GPUYARD_KEYS": _KEYS,
            "GPUYARD_MPIRUN": fabric.mpirun,
            "GPUYARD_SETUP": fabric.setup_script,
            "GPUYARD_PROOF": fabric.proof,
            "GPUYARD_FABRIC_WAIT": _FABRIC_WAIT,
            **({"GPUYARD_IMEX_WAIT": _IMEX_WAIT} if self.spec.racks else {}),
            "GPUYARD_PEER_WAIT": _PEER_WAIT,
            # Short enough that a hung test stops itself, and says so, before the gate's deadline.
            "GPUYARD_RUN_LIMIT": max(1, int(min(_RUN_LIMIT, seconds_left * 0.8))),
            # This one never shrinks, since a check that is cut short counts against its node.
            "GPUYARD_CHECK_LIMIT": _CHECK_LIMIT,
            **check_variables(self.spec, checks),
        }
        largest = str(self.spec.hardware.largest_bytes)
        test = [fabric.binary, "-b", "8", "-e", largest, "-f", "2", "-g", "1", "-c", "1", "-n", "20"]
        return {
            "name": CONTAINER,
            "image": fabric.image,
            "command": ["bash", "-c", literal(POD_SCRIPT.read_text()), "pod.sh", *map(literal, test)],
            "env": variables(env),
            # sshd needs root and SYS_CHROOT.
            "securityContext": {"runAsUser": 0, "capabilities": {"add": ["IPC_LOCK", "SYS_CHROOT"]}},
            "volumeMounts": [{"name": "ssh", "mountPath": _KEYS}],
        }


def placement_patch(pod: Object, node: str) -> Object | None:
    """Pin a pod that is waiting at the placement gate to its own node, and let the scheduler see the pod."""
    gates = pod["spec"].get("schedulingGates", [])
    others = [gate for gate in gates if gate["name"] != PLACEMENT_GATE]
    return None if others == gates else {"spec": {"schedulingGates": others, **_pinned_to([node])}}


def _pinned_to(nodes: list[str]) -> Object:
    # A field selector takes one name, and terms are alternatives.
    terms = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]} for node in nodes]
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    }
