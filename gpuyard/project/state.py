"""Read a deployed stack from Pulumi's state, which unlike the outputs is complete even after a failed update."""

import json
import subprocess
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from gpuyard.clouds.registry import definitions
from gpuyard.errors import InputError
from gpuyard.kube.client import Kube
from gpuyard.labels import EXPIRY_TAG, OWNER_TAG, REGION_TAG, TESTBED_TAG
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Verdict

RESTART_GUARD = "pulumi-python:dynamic/gpuyard:RestartGuard"
MEASUREMENT = "pulumi-python:dynamic/gpuyard:Measurement"
SLURM_WORKERS = "kubernetes:slinky.slurm.net/v1beta1:NodeSet"


def pulumi_command(*arguments: str) -> str:
    try:
        done = subprocess.run(["pulumi", *arguments, "--non-interactive"], capture_output=True, text=True)
    except FileNotFoundError:
        raise InputError("The pulumi command is not on PATH. Install the Pulumi CLI.") from None
    if done.returncode:
        raise InputError(f"pulumi {' '.join(arguments[:2])}: {done.stderr.strip().removeprefix('error: ')}")
    return done.stdout


def is_ours(resource: dict[str, Any]) -> bool:
    """Whether a gpuyard component declared the resource. A user's own resources are in the same state."""
    return resource["urn"].split("::")[2].removeprefix("pulumi-python:dynamic/").startswith("gpuyard:")


@dataclass(frozen=True)
class Deployment:
    state: dict[str, Any]
    """The `deployment` of `pulumi stack export --show-secrets`."""

    @classmethod
    def of(cls, stack: str | None, *, secrets: bool = True) -> "Deployment":
        """Export `stack`, or the selected stack if None. With `secrets=False`, no passphrase or key is needed."""
        flags = [*(["--show-secrets"] if secrets else []), *([f"--stack={stack}"] if stack else [])]
        try:
            return cls(json.loads(pulumi_command("stack", "export", *flags))["deployment"] or {})
        except (ValueError, KeyError, TypeError):
            raise InputError("pulumi stack export: what it printed is not a stack's state.") from None

    def all(self, type: str) -> dict[str, dict[str, Any]]:
        """gpuyard's resources of one type, by name. Replaced resources that await deletion are left out."""
        found = (item for item in self.resources if item["type"] == type and is_ours(item) and not item.get("delete"))
        return {item["urn"].split("::", 3)[3]: item for item in found}

    @property
    def resources(self) -> list[dict[str, Any]]:
        return self.state.get("resources") or []

    @property
    def was_interrupted(self) -> bool:
        return bool(self.state.get("pending_operations"))

    @property
    def outputs(self) -> dict[str, Any]:
        """The stack's outputs, with secrets still wrapped."""
        return next((item.get("outputs", {}) for item in self.resources if item["type"] == "pulumi:pulumi:Stack"), {})

    @property
    def kubeconfig(self) -> str | None:
        candidates = [self.outputs, *(item.get("outputs", {}) for item in self.resources)]
        secret = next((outputs["kubeconfig"] for outputs in candidates if "kubeconfig" in outputs), None)
        return revealed(secret)

    def cluster(self) -> Kube:
        if self.kubeconfig is None:
            raise InputError("The stack has no cluster yet. Run `pulumi up`.")
        return Kube(self.kubeconfig)

    @property
    def specs(self) -> dict[str, GateSpec]:
        return {spec.pool: spec for spec in map(GateSpec.model_validate_json, self._gates("spec"))}

    @property
    def verdicts(self) -> dict[str, Verdict]:
        return {verdict.pool or "": verdict for verdict in map(Verdict.model_validate_json, self._gates("verdict"))}

    @property
    def guarded_pools(self) -> dict[str, dict[str, Any]]:
        """The guard's record of each pool, which an update stores before it changes anything else."""
        return json.loads(self.all(RESTART_GUARD).get("gpuyard", {}).get("inputs", {}).get("digests", "{}"))

    @property
    def deadline(self) -> datetime | None:
        """When the stack expires: the expiry timer's time or, before the timer exists, the time in the expiry tags."""
        kinds = filter(None, (cloud.expiry_timer for cloud in definitions().values()))
        timers = [item["inputs"][key] for type, key in kinds for item in self.all(type).values()]
        return max(map(datetime.fromisoformat, timers or self._tags(EXPIRY_TAG)), default=None)

    @property
    def region(self) -> str | None:
        return next(iter(self._tags(REGION_TAG)), None)

    @property
    def owner(self) -> str | None:
        return next(iter(self._tags(OWNER_TAG)), None)

    @property
    def testbed_id(self) -> str | None:
        return next(iter(self._tags(TESTBED_TAG)), None)

    @property
    def service(self) -> str | None:
        return self.outputs.get("recipe", {}).get("criteria", {}).get("service")

    def provider_settings(self, package: str) -> dict[str, Any]:
        """The inputs of the package's first provider, normally the default one. They identify the cloud account."""
        providers = (item.get("inputs", {}) for item in self.resources if item["type"] == f"pulumi:providers:{package}")
        return revealed(next(providers, {}))

    def _gates(self, output: str) -> list[str]:
        return [item["outputs"][output] for item in self.resources if item["type"] == MEASUREMENT]

    def _tags(self, key: str) -> list[str]:
        unfinished = [operation["resource"] for operation in self.state.get("pending_operations") or []]
        tags = [item.get("inputs", {}).get("tags") for item in [*self.resources, *unfinished]]
        return [item[key] for item in tags if isinstance(item, dict) and key in item]


def revealed(value: Any) -> Any:
    """A copy of `value` in which each of Pulumi's secret wrappers is replaced by its plain text."""
    if isinstance(value, list):
        return list(map(revealed, value))
    if not isinstance(value, dict):
        return value
    if "plaintext" in value:
        return revealed(json.loads(value["plaintext"]))
    return {key: revealed(item) for key, item in value.items()}
